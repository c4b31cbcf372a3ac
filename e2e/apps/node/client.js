// kafkajs, with the command line that harness/apps.py describes.

const { readFileSync } = require("node:fs");
const { Kafka } = require("kafkajs");

const [, bootstrap, command, topic, groupId, count, target] = process.argv.slice(2);
// kafkajs logs to standard output, which is for the records.
const logCreator = () => (entry) => console.error(JSON.stringify(entry.log));
const kafka = new Kafka({ brokers: bootstrap.split(","), logCreator, ...login(process.env.SECRET) });

function login(secret) {
  if (!secret) return {};
  const key = (name) => readFileSync(`${secret}/${name}`, "utf8");
  const [ca, username, password] = ["ca.crt", "username", "password"].map(key);
  return { ssl: { ca }, sasl: { mechanism: "scram-sha-512", username, password } };
}

function input() {
  const lines = readFileSync(0, "utf8").trimEnd().split("\n");
  return lines.map((line) => line.split(":")).map(([key, value]) => ({ key, value }));
}

async function produce() {
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages: input() });
  await producer.disconnect();
}

async function transactional(transactionalId) {
  const producer = kafka.producer({ transactionalId, idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  return producer;
}

async function transact() {
  const producer = await transactional(topic);
  const transaction = await producer.transaction();
  await transaction.send({ topic, messages: input() });
  await (command === "commit" ? transaction.commit() : transaction.abort());
  await producer.disconnect();
}

async function read({ autoCommit }, use) {
  // Leaving waits for the fetch in flight, which is 5 s by default.
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 500 });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await new Promise((resolve, reject) => {
    let left = Number(count);
    const eachMessage = async (delivery) => {
      await use(delivery);
      left -= 1;
    };
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    consumer.on(consumer.events.END_BATCH_PROCESS, () => left <= 0 && resolve());
    consumer.run({ autoCommit, eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

async function consume() {
  await read({ autoCommit: true }, ({ message }) => console.log(`${message.key}:${message.value}`));
}

async function copy() {
  const producer = await transactional(target);
  await read({ autoCommit: false }, async ({ partition, message: { key, value, offset } }) => {
    const transaction = await producer.transaction();
    await transaction.send({ topic: target, messages: [{ key, value }] });
    const partitions = [{ partition, offset: String(Number(offset) + 1) }];
    await transaction.sendOffsets({ consumerGroupId: groupId, topics: [{ topic, partitions }] });
    await transaction.commit();
  });
  await producer.disconnect();
}

({ produce, commit: transact, abort: transact, consume, copy })[command]();
