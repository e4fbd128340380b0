#!/usr/bin/env node
// npm's squiss-ts, which receives ahead and batches its deletes. One Squiss has one receive open at a
// time and hands out single messages, so several of them feed one buffer, from which batches are cut.
import { Squiss } from "squiss-ts";
import { call, job, sqs } from "./shared.mjs";

const buffer = [];
let openCalls = 0;

function startCalls() {
  while (openCalls < job.concurrency && buffer.length > 0) {
    const batch = buffer.splice(0, job.batch_size);
    openCalls++;
    call(batch.map((message) => message.raw)).then((isDone) => {
      openCalls--;
      for (const message of batch) {
        if (isDone) message.del().catch(console.error);
        else message.keep();
      }
      startCalls();
    });
  }
}

// Room for the open calls, and for two receives each.
const maxInFlight = Math.ceil((job.concurrency * job.batch_size) / job.receivers) + 20;
for (let n = 0; n < job.receivers; n++) {
  new Squiss({ SQS: sqs, queueUrl: job.queue_url, maxInFlight, minReceiveBatchSize: 10 })
    // The messages of one receive come one by one, and belong in one batch.
    .on("message", (message) => buffer.push(message) === 1 && setImmediate(startCalls))
    .on("error", console.error)
    .start();
}
