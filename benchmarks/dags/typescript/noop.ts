import { Dag, DagRegistry, serveDags } from "apache-airflow-ts-sdk";

const dag = new Dag("typescript");
dag.task("noop", async () => {});
await serveDags(new DagRegistry(dag));
