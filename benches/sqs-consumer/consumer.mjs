#!/usr/bin/env node
// The peer from npm. One Consumer has one batch open at a time, so there is one for each call allowed.
import http from "node:http";
import { SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const job = JSON.parse(process.env.BENCH_JOB);
// The other consumers check no digests either.
const sqs = new SQSClient({ md5: false });
const agent = new http.Agent({ keepAlive: true });

const post = (event) =>
  new Promise((resolve, reject) => {
    const onReply = (reply) => reply.resume().on("end", () => resolve(reply.statusCode));
    http.request(job.function_url, { method: "POST", agent }, onReply).on("error", reject).end(JSON.stringify(event));
  });

const record = (message) => ({
  messageId: message.MessageId,
  receiptHandle: message.ReceiptHandle,
  body: message.Body,
  md5OfBody: message.MD5OfBody,
  attributes: message.Attributes,
});

for (let n = 0; n < job.concurrency; n++) {
  Consumer.create({
    sqs,
    queueUrl: job.queue_url,
    batchSize: job.batch_size,
    messageSystemAttributeNames: ["All"],
    messageAttributeNames: ["All"],
    handleMessageBatch: async (messages) => ((await post({ Records: messages.map(record) })) === 200 ? messages : []),
  })
    .on("error", console.error)
    .start();
}
