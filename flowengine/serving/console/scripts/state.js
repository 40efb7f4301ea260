// What the trace page's helpers expect of the document that they are in.

const data = JSON.parse(byId("data").textContent);
const state = { query: null };
