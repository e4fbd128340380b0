#!/usr/bin/env node
// npm's sqs-consumer. One Consumer has one batch open at a time, so there is one for each call allowed.
import { Consumer } from "sqs-consumer";
import { call, job, sqs } from "./shared.mjs";

for (let n = 0; n < job.concurrency; n++) {
  Consumer.create({
    sqs,
    queueUrl: job.queue_url,
    batchSize: job.batch_size,
    messageSystemAttributeNames: ["All"],
    messageAttributeNames: ["All"],
    handleMessageBatch: async (messages) => ((await call(messages)) ? messages : []),
  })
    .on("error", console.error)
    .start();
}
