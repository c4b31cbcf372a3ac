// What the page reads of `ballast status -o json`. The source is operator/plan/src/status.

export interface Status {
  cluster: string;
  ready: boolean;
  balanced: boolean;
  halted?: string;
  operator?: string;
  nodes: Node[];
  shards: Shard[];
  topics: Topic[];
  collections: Collection[];
  consumerGroups: ConsumerGroup[];
  consumerGroupCount: number;
  moves: Move[];
  changelog: Change[];
  resources: { kind: string; name: string; conditions: Condition[] }[];
}

export interface Node {
  id: number;
  name: string;
  pool: string;
  zone: string;
  up: boolean;
  leaving?: boolean;
  leaders: number;
  replicas: number;
  bytes: number;
  disk?: { bytes: number; free: number; full: boolean };
  problem?: string;
}

export interface Group {
  leader: number | null;
  replicas: number[];
  inSync: number[];
  underReplicated?: boolean;
  lag: number;
  bytes: number;
  waiting?: string;
}

export type Kind = "Leader" | "Replay" | "AnyReplica";

export interface Shard extends Group {
  name: string;
  kind: Kind;
  zone: string | null;
  draining?: boolean;
  chunks: number;
}

export interface Topic {
  name: string;
  partitions: (Group & { partition: number })[];
}

export type Bound = Record<string, unknown> | null;

export interface Collection {
  name: string;
  kind: Kind;
  conflicts?: number;
  shardKey: { field: string; hashed?: boolean }[];
  bytes: number;
  chunkCount: number;
  jumboCount: number;
  chunks: Chunk[];
  sample?: string[];
}

export interface Chunk {
  min: Bound;
  shard: string;
  bytes: number | null;
  jumbo?: boolean;
}

export interface ConsumerGroup {
  name: string;
  members: number;
  lag: number;
  topics: { name: string; lag: number }[];
}

export interface Move {
  kind: "chunk" | "replica";
  name: string;
  partition?: number;
  min?: Bound;
  from: string | null;
  to: string | null;
  phase: string;
  bytes: number;
  bytesDone: number;
  secondsLeft: number | null;
}

export interface Change {
  at: number;
  collection: string;
  min: Bound;
  what: string;
  reason: string;
  failure?: string;
}

export interface Condition {
  type: string;
  status: boolean;
  reason: string;
  message: string;
  moving?: boolean;
}

/** What the viewer has chosen. */
export interface View {
  matches(name: string): boolean;
  /** How many further steps of a list they have asked for. */
  steps(list: string): number;
}
