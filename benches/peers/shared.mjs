// What the peers from npm share: their job, their SQS client, and the call to the function.
import http from "node:http";
import { SQS } from "@aws-sdk/client-sqs";

export const job = JSON.parse(process.env.BENCH_JOB);

// The other consumers check no digests either, and have no limit on their connections.
export const sqs = new SQS({ md5: false, requestHandler: { httpAgent: { keepAlive: true, maxSockets: Infinity } } });

const agent = new http.Agent({ keepAlive: true });

const record = (message) => ({
  messageId: message.MessageId,
  receiptHandle: message.ReceiptHandle,
  body: message.Body,
  md5OfBody: message.MD5OfBody,
  attributes: message.Attributes,
});

// Gives whether the function accepted the messages.
export const call = (messages) =>
  new Promise((resolve) => {
    const onReply = (reply) => reply.resume().on("end", () => resolve(reply.statusCode === 200));
    const options = { method: "POST", agent, signal: job.timeout_ms ? AbortSignal.timeout(job.timeout_ms) : undefined };
    http
      .request(job.function_url, options, onReply)
      .on("error", () => resolve(false))
      .end(JSON.stringify({ Records: messages.map(record) }));
  });
