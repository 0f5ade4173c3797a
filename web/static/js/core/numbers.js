export const PERCENTILES = ["p50", "p95", "p99"];

export const sum = (items, read = (item) => item) => items.reduce((total, item) => total + read(item), 0);
