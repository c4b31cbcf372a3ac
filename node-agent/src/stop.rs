//! When the agent stops.

use std::io::{self, Read};
use std::thread;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub(crate) fn requested(with_stdin: bool) -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (closed, stdin) = oneshot::channel::<()>();
    if with_stdin {
        thread::spawn(move || {
            io::stdin().lock().bytes().map_while(Result::ok).for_each(drop);
            drop(closed);
        });
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = stdin, if with_stdin => {}
        }
    })
}
