//! Keeps one node's agent running as a child process.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::Node;
use ballast_plan::coordinator::Observation;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::level_filters::LevelFilter;

use super::addresses::{HOST, peer_port};

/// The environment variable that sets the log level.
pub const LOG_VARIABLE: &str = "BALLAST_LOG";

const RESTART_DELAY: Duration = Duration::from_secs(3);
const STOP_LIMIT: Duration = Duration::from_secs(10);
/// How long a new node is waited for, before a cluster that can serve without it counts as usable.
const START_LIMIT: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_millis(10);

/// How to start a node.
pub(super) struct Launch {
    pub(super) program: PathBuf,
    pub(super) cluster: String,
    pub(super) node: Node,
    pub(super) metrics_port: Option<u16>,
    pub(super) dir: PathBuf,
    pub(super) lock: Arc<File>,
    /// For TLS and login.
    pub(super) flags: Vec<OsString>,
}

impl Launch {
    fn spawn(&self, memory: Option<u64>) -> io::Result<Child> {
        let node = &self.node;
        let ports = [
            ("--kafka-port", Some(node.kafka_port)),
            ("--mongo-port", Some(node.mongo_port)),
            ("--peer-port", peer_port(node)),
            ("--metrics-port", self.metrics_port),
        ];
        Command::new(&self.program)
            .args(["agent", "--exit-with-stdin", "--cluster", &self.cluster, "--node", &node.id.0.to_string()])
            .args(["--listen", &HOST.to_string(), "--dir"])
            .arg(&self.dir)
            .args(ports.into_iter().filter_map(|(option, port)| Some(format!("{option}={}", port?))))
            .args(&self.flags)
            .args(memory.map(|bytes| format!("--memory={bytes}")))
            .env(LOG_VARIABLE, LevelFilter::current().to_string())
            // The pipe closes however this process ends.
            .stdin(Stdio::piped())
            // An agent prints nothing, so its output can carry the lock.
            .stdout(self.lock.try_clone()?)
            // Ctrl-C must reach only this process, which stops the operator before the nodes.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
    }
}

#[derive(Default)]
struct Shared {
    pid: Option<u32>,
    memory: Option<u64>,
}

pub(super) struct Process {
    pub(super) node: Node,
    shared: Arc<Mutex<Shared>>,
    stop: oneshot::Sender<()>,
    supervisor: JoinHandle<()>,
    startup: JoinHandle<()>,
}

impl Process {
    pub(super) fn start(launch: Launch, memory: Option<u64>, observations: watch::Receiver<Arc<Observation>>) -> Self {
        let node = launch.node.clone();
        let shared = Arc::new(Mutex::new(Shared { pid: None, memory }));
        let (stop, stopped) = oneshot::channel();
        let serving = timeout(START_LIMIT, until_serving(node.clone(), observations));
        let startup = tokio::spawn(async { _ = serving.await });
        Self { supervisor: tokio::spawn(supervise(launch, shared.clone(), stopped)), node, shared, stop, startup }
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.shared.lock().pid
    }

    /// Whether the node is new and has not yet served clients.
    pub(super) fn is_starting(&self) -> bool {
        !self.startup.is_finished()
    }

    /// Sets the memory limit for the node's next start, and returns whether that is a change.
    pub(super) fn set_memory(&self, memory: Option<u64>) -> bool {
        std::mem::replace(&mut self.shared.lock().memory, memory) != memory
    }

    pub(super) async fn stop(self) {
        self.startup.abort();
        drop(self.stop);
        _ = self.supervisor.await;
    }
}

async fn until_serving(node: Node, mut observations: watch::Receiver<Arc<Observation>>) {
    _ = observations.wait_for(|seen| seen.nodes.get(&node.id).is_some_and(|health| health.current)).await;
    for port in [node.kafka_port, node.mongo_port] {
        while TcpStream::connect((HOST, port)).await.is_err() {
            sleep(PROBE_INTERVAL).await;
        }
    }
}

async fn supervise(launch: Launch, shared: Arc<Mutex<Shared>>, mut stopped: oneshot::Receiver<()>) {
    loop {
        let memory = shared.lock().memory;
        let end = match launch.spawn(memory) {
            Err(error) => Err(error),
            Ok(mut child) => {
                shared.lock().pid = child.id();
                // `wait` would close it.
                let stdin = child.stdin.take();
                tokio::select! {
                    status = child.wait() => status,
                    _ = &mut stopped => {
                        drop(stdin);
                        return reap(child).await;
                    }
                }
            }
        };
        shared.lock().pid = None;
        let end = end.map_or_else(|error| format!("cannot run ({error})"), |status| format!("ended ({status})"));
        tracing::warn!("node {} {end}; starting it again in {RESTART_DELAY:?}", launch.node.id.0);
        if timeout(RESTART_DELAY, &mut stopped).await.is_ok() {
            return;
        }
    }
}

/// Waits for a child whose input has been closed.
async fn reap(mut child: Child) {
    // One that was suspended could not notice.
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
        _ = kill_process(pid, Signal::CONT);
    }
    if timeout(STOP_LIMIT, child.wait()).await.is_err() {
        tracing::warn!("a node did not stop within {STOP_LIMIT:?}; killing it");
        _ = child.kill().await;
    }
}
