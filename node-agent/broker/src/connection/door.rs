//! A connection's way in: accepted, through TLS and login, and to a seat.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::access::{LOGIN_LIMIT, MAX_STRANGER_BYTES, Principal};
use ballast_control::lobby::Lobby;
use ballast_control::tls::Stream;
use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::frames::within;
use super::{Budget, IDLE_BYTES};
use crate::Broker;
use crate::access::Client;
use crate::api::{Next, Stage};
use crate::error::Hangup;
use crate::listener::Listener;
use crate::metrics::METRICS;

/// Kafka's `connection.failed.authentication.delay.ms`. It slows a client that retries a wrong password in a loop.
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);
const SEATS_PER_STRANGER: usize = 8;

/// Both listeners share it.
pub(crate) struct Door {
    broker: Arc<Broker>,
    budget: Arc<Budget>,
    lobby: Arc<Lobby>,
    seats: Semaphore,
    seat_count: usize,
}

impl Door {
    pub(crate) fn new(broker: Arc<Broker>) -> Arc<Self> {
        let seat_count = (broker.memory_bytes / 2 / IDLE_BYTES).max(1024);
        Arc::new(Self {
            budget: Budget::new(broker.memory_bytes / 2),
            lobby: Lobby::new(seat_count / SEATS_PER_STRANGER),
            seats: Semaphore::new(seat_count),
            seat_count,
            broker,
        })
    }

    pub(crate) async fn accept_forever(self: Arc<Self>, sockets: TcpListener, listener: Listener) -> Infallible {
        loop {
            match sockets.accept().await {
                Ok((socket, client)) => drop(tokio::spawn(self.clone().attend(socket, client, listener))),
                Err(error) => {
                    // Mostly a lack of file descriptors, which passes.
                    tracing::warn!(%error, "cannot accept a Kafka connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn attend(self: Arc<Self>, socket: TcpStream, client: SocketAddr, listener: Listener) {
        let Err(hangup) = self.serve(socket, client, listener).await;
        match hangup {
            Hangup::Closed => {}
            Hangup::Io(_) | Hangup::CrowdedOut => tracing::debug!(%client, reason = %hangup, "lost a Kafka connection"),
            Hangup::NoSeat(_) => tracing::warn!(%client, "refused a Kafka connection: {hangup}"),
            reason => tracing::info!(%client, %reason, "closed a Kafka connection"),
        }
    }

    async fn serve(&self, socket: TcpStream, from: SocketAddr, listener: Listener) -> Result<Infallible, Hangup> {
        socket.set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(&socket, true).map_err(std::io::Error::from)?;
        let (stream, principal) = {
            let mut place = self.lobby.enter();
            tokio::select! {
                biased;
                // Boxed, or each open connection would keep the room for a TLS handshake.
                entered = timeout(LOGIN_LIMIT, Box::pin(self.enter(socket))) => entered.or(Err(Hangup::LoginTooSlow))??,
                () = place.lost() => return Err(Hangup::CrowdedOut),
            }
        };
        let _seat = self.seats.try_acquire().or(Err(Hangup::NoSeat(self.seat_count)))?;
        let client = Client { principal, address: from.ip(), listener, catalogs: self.broker.host.catalog_changes() };
        METRICS.connections.inc();
        let hangup = super::run(stream, &client, &self.broker, &self.budget.open_account()).await;
        METRICS.connections.dec();
        Err(hangup)
    }

    async fn enter(&self, socket: TcpStream) -> Result<(Stream, Principal), Hangup> {
        let Broker { gate, host, .. } = &*self.broker;
        let mut stream = gate.admit(socket).await.map_err(|error| match error.into() {
            Hangup::Io(error) => Hangup::Handshake(error),
            other => other,
        })?;
        if !gate.needs_login {
            return Ok((stream, Principal::Anyone));
        }
        let mut stage = Stage::Greeting;
        loop {
            // Nothing is read ahead, so what follows the login is still in the stream.
            let length = stream.read_u32().await? as usize;
            within(length, MAX_STRANGER_BYTES)?;
            let mut frame = BytesMut::zeroed(length);
            stream.read_exact(&mut frame).await?;
            let (output, next) = stage.take(frame, &host.catalog(), host.node())?;
            if let Next::Refused(_) = next {
                METRICS.failed_logins.inc();
                sleep(REFUSAL_PAUSE).await;
            }
            stream.write_all(&output.bytes).await?;
            stream.flush().await?;
            METRICS.sent_bytes.inc_by(output.size() as u64);
            stage = match next {
                Next::Stage(stage) => stage,
                Next::LoggedIn(login) => return Ok((stream, Principal::User(login))),
                Next::Refused(cause) => return Err(Hangup::LoginFailed(cause)),
            };
        }
    }
}
