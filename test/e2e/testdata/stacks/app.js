// An ordinary Express app, which knows nothing of AMQP. It notes what it is given in the file CALLS.
import { appendFileSync } from "node:fs";
import express from "express";

const app = express();
app.use(express.json());
app.post(["/tasks/shop.charge", "/tasks/shop.ship", "/events/order.created", "/events/order.paid"], (request, response) => {
  const call = { path: request.path, id: request.get("Idempotency-Key"), body: request.body };
  appendFileSync(process.env.CALLS, JSON.stringify(call) + "\n");
  response.sendStatus(204);
});
app.listen(process.env.PORT, "127.0.0.1", () => console.log("listening"));
