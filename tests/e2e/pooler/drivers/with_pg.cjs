// Runs a prepared statement in transactions, until it inserts nothing.
const { setTimeout } = require("node:timers/promises");
const { Client } = require("pg");

async function main(connectionString, text) {
  const client = new Client({ connectionString });
  await client.connect();
  for (let rows = 1; rows > 0; await setTimeout(50)) {
    await client.query("begin");
    rows = (await client.query({ name: "insert", text, values: ["node-postgres"] })).rowCount;
    await client.query("commit");
  }
  await client.end();
}

main(...process.argv.slice(2));
