// An app as Express's first tutorial writes it. It prints the id of each message that it runs.
import express from "express";

const app = express();
app.use(express.json());
app.post("/", (request, response) => {
  for (const record of request.body.Records) console.log(`ran ${record.messageId}`);
  response.send("OK");
});
app.listen({ fd: Number(process.argv[2]) });
