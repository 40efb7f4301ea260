// Numbers, times and money as text.

const WHOLE = new Intl.NumberFormat("en-US");
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });

const number = (amount) => WHOLE.format(amount);
const compact = (amount) => COMPACT.format(amount).replace("K", "k");
const counted = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function dollars(amount) {
  if (amount == null) return "unknown";
  return `$${amount.toFixed(amount === 0 || amount >= 1 ? 2 : 4)}`;
}

const roundDollars = (amount) => dollars(amount).replace(/(\.\d\d\d*?)0+$/, "$1");

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${Number(seconds.toFixed(seconds < 10 ? 2 : 1))} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} m ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} m`;
}

function moment(time) {
  const date = new Date(time);
  return isNaN(date) ? "" : date.toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
}

/** Round values from 0 to `maximum`, for an axis. */
function ticks(maximum, count) {
  if (!(maximum > 0)) return [0];
  const power = 10 ** Math.floor(Math.log10(maximum / count));
  const step = [1, 2, 5, 10].map((times) => times * power).find((size) => size >= maximum / count);
  return Array.from({ length: Math.floor(maximum / step) + 1 }, (_, index) => index * step);
}
