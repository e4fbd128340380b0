// A handler that does what each message's body says, as examples/rust/handler.rs does.
if (process.env.FAIL_TO_START) throw new Error("FAIL_TO_START is set");

export const handler = async ({ Records }) => {
  const bodies = Records.map((record) => record.body);
  if (bodies.includes("raise")) throw new Error("the message asked for an error");
  if (bodies.includes("crash")) process.exit(3);
  if (bodies.includes("hang")) await new Promise((resolve) => setTimeout(resolve, 3_600_000));
  const failed = Records.filter((record) => record.body === "fail");
  return { batchItemFailures: failed.map((record) => ({ itemIdentifier: record.messageId })) };
};
