//! The agent process: it opens a node's data, and wires replication, the broker and the router to their ports.

mod keys;
mod metrics;
mod stop;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use ballast_broker::Partitions;
use ballast_control::NodeId;
use ballast_control::tls::Gate;
use ballast_log::Disk;
use ballast_replication::{Host, HostOptions};
use ballast_shard::Shards;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime;
use tracing::info;

const LISTEN_BACKLOG: u32 = 4096;
const BLOCKING_THREADS: usize = 16;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The StorageCluster's name
    #[arg(long)]
    pub cluster: String,
    /// This node's id
    #[arg(long)]
    pub node: u32,
    /// The folder for this node's data
    #[arg(long)]
    pub dir: PathBuf,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub listen: IpAddr,
    /// The port for Kafka clients
    #[arg(long, default_value_t = 9092)]
    pub kafka_port: u16,
    /// The port for MongoDB drivers
    #[arg(long, default_value_t = 27017)]
    pub mongo_port: u16,
    /// The port for the operator and other agents
    #[arg(long, default_value_t = 7400)]
    pub peer_port: u16,
    /// The port for Kafka clients outside Kubernetes, which are given the nodes' external addresses
    #[arg(long)]
    pub external_kafka_port: Option<u16>,
    /// The port for Prometheus
    #[arg(long)]
    pub metrics_port: Option<u16>,
    /// The folder of certificates. With it, the operator and other agents must use mutual TLS
    #[arg(long, value_name = "DIR")]
    pub keys: Option<PathBuf>,
    /// Serve clients over TLS
    #[arg(long, requires = "keys")]
    pub tls: bool,
    /// Make clients log in
    #[arg(long, requires = "keys")]
    pub login: bool,
    /// The memory limit in bytes, from which caches and buffers size themselves
    #[arg(long, default_value_t = ballast_control::DEFAULT_NODE_MEMORY as usize)]
    pub memory: usize,
    /// Stop when standard input closes
    #[arg(long)]
    pub exit_with_stdin: bool,
}

/// Runs until it is told to stop or fails.
pub fn run(options: Options) -> anyhow::Result<()> {
    let limit = getrlimit(Resource::Nofile).maximum;
    // A lower limit only means fewer clients.
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit }).ok();

    // Half the cores are left to the kernel's copies, syncs and compaction. One worker needs no hand-offs at all.
    let mut builder = match thread::available_parallelism()?.get() / 2 {
        0 | 1 => runtime::Builder::new_current_thread(),
        workers => {
            let mut builder = runtime::Builder::new_multi_thread();
            builder.worker_threads(workers);
            builder
        }
    };
    let runtime = builder.max_blocking_threads(BLOCKING_THREADS).enable_all().build()?;

    let log_options = ballast_log::Options { backlog_bytes: options.memory / 16, ..Default::default() };
    let (disk, recovered) = Disk::open(&options.dir.join("log"), log_options)
        .with_context(|| format!("cannot open the data in {}", options.dir.display()))?;
    let outcome = runtime.block_on(serve(&options, disk.clone(), recovered));
    // Nothing may be acknowledged once the disk has recorded a clean stop.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome?;
    disk.close().context("cannot sync the data before stopping")?;
    info!("stopped");
    Ok(())
}

async fn serve(options: &Options, disk: Disk, recovered: Vec<ballast_log::Recovered>) -> anyhow::Result<()> {
    let stop = stop::Requests::listen(options.exit_with_stdin)?;
    // The rest of the limit is for replication's queues, the allocator and the program itself.
    let (shard_bytes, broker_bytes, router_bytes) = (options.memory / 3, options.memory / 4, options.memory / 6);
    let shards = Shards::open(&options.dir.join("shards"), shard_bytes).context("cannot open the shards")?;
    let host_options = HostOptions {
        cluster_name: options.cluster.clone(),
        node: NodeId(options.node),
        dir: options.dir.clone(),
        keyring: options.keys.as_deref().map(keys::for_peers),
        partitions: Arc::new(Partitions),
        shards: shards.clone(),
    };
    let host = Host::open(host_options, disk, recovered).context("cannot open the replicas")?;
    shards.attach(host.clone());

    let listen = |port| {
        let address = SocketAddr::new(options.listen, port);
        bind(address).with_context(|| format!("cannot listen on {address}"))
    };
    let keys = options.keys.as_deref().filter(|_| options.tls).map(keys::for_clients);
    let gate = Gate { keys, needs_login: options.login };
    let measured = shards.clone();
    let clients = async {
        if let Some(keys) = &gate.keys {
            keys.current().await;
        }
        // An agent with no catalog could only tell clients that their data does not exist.
        host.catalog_changes().wait_for(|catalog| catalog.node(host.node()).is_some()).await?;
        ballast_bridge::start(&host, &shards, options.memory / 16);
        let (kafka, external) = (listen(options.kafka_port)?, options.external_kafka_port.map(listen).transpose()?);
        let broker = tokio::spawn(ballast_broker::serve(kafka, external, gate.clone(), host.clone(), broker_bytes));
        let router =
            tokio::spawn(ballast_router::serve(listen(options.mongo_port)?, gate, host.clone(), shards, router_bytes));
        info!("serving clients");
        tokio::select! {
            ended = broker => ended?.context("the Kafka listener failed"),
            ended = router => ended?.context("the MongoDB listener failed"),
        }
    };
    let stopped = async {
        stop.obey(&host).await;
        measured.salvage_unshared_writes(&host).await;
    };
    tokio::select! {
        error = host.clone().run(listen(options.peer_port)?) => Err(error).context("replication failed"),
        ended = clients => ended,
        () = metrics::serve(options.metrics_port.map(listen).transpose()?, &host, &measured, options.memory) => Ok(()),
        () = stopped => Ok(()),
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}
