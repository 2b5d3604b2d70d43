// Numbers as the page writes them.

export const count = (n) => n.toLocaleString("en");

export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// About three digits.
export const rounded = (x) =>
  x >= 100 || x === 0 ? count(Math.round(x)) : x.toFixed(x < 1 ? 2 : 1);

// Returns the number and its unit.
export function bytes(n) {
  return n >= 2 ** 30 ? [rounded(n / 2 ** 30), "GiB"] : [rounded(n / 2 ** 20), "MiB"];
}
