// Delivers each line of stdin as a command, and prints its receipt. It knows only the .proto.
// node deliver.mjs PROTO HOST:PORT CA_FILE KEY CERTIFICATE
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const [proto, address, ...files] = process.argv.slice(2);
const loaded = grpc.loadPackageDefinition(loadSync(proto, { enums: String, defaults: true }));
const client = new loaded.nasa.saga.transport.v1.SagaCommandTransport(
  address,
  grpc.credentials.createSsl(...files.map((file) => readFileSync(file))),
  { "grpc.enable_http_proxy": 0, "grpc.ssl_target_name_override": "localhost" },
);
const deliver = promisify(client.Deliver).bind(client);

for (const line of readFileSync(0, "utf8").split("\n")) {
  console.log(JSON.stringify(await deliver({ envelopeJson: Buffer.from(line) })));
}
client.close();
