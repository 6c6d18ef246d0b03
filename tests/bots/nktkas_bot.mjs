// Follows the lines that `client add` prints, which make `transport`, `wallet` and `exchange`.
const { ACCOUNT, SOCKET } = process.env;
const socket = new hl.WebSocketTransport({ url: SOCKET });
const info = new hl.InfoClient({ transport });
const feeds = new hl.SubscriptionClient({ transport: socket });

const report = (name, value) => console.log("REPORT", JSON.stringify([name, value]));
const refusal = (request) => request.catch((error) => `${error.name}: ${error.message}`);
const a = (await info.meta()).universe.findIndex((market) => market.name === "BTC");
const order = (p, s, more) => ({ a, b: true, p, s, r: false, t: { limit: { tif: "Gtc" } }, ...more });
const place = (...terms) => exchange.order({ orders: [order(...terms)], grouping: "na" });
const resting = () => info.openOrders({ user: ACCOUNT });
const prices = async () => (await resting()).map((each) => each.limitPx);

const filled = Promise.withResolvers();
await feeds.userEvents({ user: ACCOUNT }, (event) => event.fills && filled.resolve(event.fills));
await exchange.updateLeverage({ asset: a, isCross: true, leverage: 2 });

const { oid } = (await place("99000", "0.001")).response.data.statuses[0].resting;
report("placed", await prices());
await exchange.modify({ oid, order: order("98000", "0.001") });
report("modified", await prices());
await exchange.batchModify({ modifies: [{ oid: (await resting())[0].oid, order: order("97000", "0.001") }] });
report("modified in a batch", await prices());
const larger = { oid: (await resting())[0].oid, order: order("97000", "0.002") };
report("large modify", await refusal(exchange.modify(larger)));
await exchange.cancel({ cancels: [{ a, o: (await resting())[0].oid }] });
report("cancelled", await prices());

report("large order", await refusal(place("99000", "0.002")));
report("high leverage", await refusal(exchange.updateLeverage({ asset: a, isCross: true, leverage: 9 })));
report("withdrawal", await refusal(exchange.withdraw3({ destination: ACCOUNT, amount: "5" })));

const t = { limit: { tif: "Ioc" } };
await place("101000", "0.0005", { t });
report("fill", (await filled.promise)[0].dir);
const { assetPositions } = await info.clearinghouseState({ user: wallet.address });
report("the signer's position", assetPositions[0].position.szi);
await place("99000", "0.0005", { t, b: false, r: true });
socket.close();
transport.close?.();
