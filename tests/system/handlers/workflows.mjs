// The workflows of workflows.py, on AWS's durable SDK for JavaScript.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { withDurableExecution } from "@aws/durable-execution-sdk-js";

const note = async (name) => {
  appendFileSync(`${process.env.NOTES}/notes`, `${name} ${Date.now() / 1000} ${process.pid}\n`);
  const lines = readFileSync(`${process.env.NOTES}/notes`, "utf8").split("\n");
  return lines.filter((line) => line.startsWith(`${name} `)).length;
};

const flaky = (context, failures) => {
  const attempt = async () => {
    if ((await note("attempt")) <= failures) throw new Error("not yet");
    return "done";
  };
  const retryStrategy = (_, attempts) => ({ shouldRetry: attempts < 3, delay: { seconds: attempts } });
  return context.step(attempt, { retryStrategy });
};

const square = async (child, item) => {
  await child.wait({ seconds: (item % 2) + 1 });
  return child.step(async () => (await note(`item${item}`)) * item * item);
};

const workflows = {
  recovers: (context) => flaky(context, 2),
  exhausts: (context) => flaky(context, 9),
  async outside(context) {
    await context.step(() => note("first"));
    throw new Error("outside a step");
  },
  async combines(context) {
    const branches = [(child) => child.step(() => setTimeout(3000, "slow")), (child) => square(child, 4)];
    const waitStrategy = (count) => ({ shouldContinue: count < 3, delay: { seconds: 1 } });
    return [
      (await context.map([1, 2, 3], square)).getResults(),
      (await context.parallel(branches)).getResults(),
      await context.runInChildContext((child) => child.step(async () => "child")),
      await context.waitForCondition(async (count) => count + 1, { waitStrategy, initialState: 0 }),
    ];
  },
  async large(context) {
    let size = 0;
    for (let n = 0; n < 16; n++) {
      size += (await context.step(async () => "x".repeat(200_000 * (await note(`part${n}`))))).length;
    }
    await context.wait({ seconds: 1 });
    return size;
  },
  async gated(context) {
    await context.step(() => note("first"));
    await context.step(async () => {
      const isFirst = (await note("middle")) === 1;
      while (isFirst && !existsSync(`${process.env.NOTES}/gate`)) await setTimeout(20);
    });
    await context.step(() => note("last"));
  },
};

export const handler = withDurableExecution(async (event, context) => ({
  value: await workflows[event.Records[0].body](context),
}));
