//! One client's connection: a request, then its reply.

use std::io;
use std::pin::pin;
use std::time::Duration;

use ballast_control::access::{LOGIN_LIMIT, MAX_STRANGER_BYTES};
use ballast_control::tls::Stream;
use ballast_query::{Code, Error, fields, find};
use bson::RawDocument;
use bytes::{Buf, Bytes};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use crate::access::Client;
use crate::commands::{self, Command, hello};
use crate::compression::Compressor;
use crate::outgoing::Outgoing;
use crate::seats::Seat;
use crate::socket::{BUFFER_BYTES, Message, Socket};
use crate::wire::{self, Header, MAX_MESSAGE_BYTES};
use crate::{Router, causality, metrics};

/// A shorter reply fits in one packet as it is.
const MIN_COMPRESSED_BYTES: usize = 1 << 10;
/// How long a driver's monitor, which never logs in, may rest between one `hello` and the next.
const MONITOR_REST: Duration = Duration::from_secs(600);

pub(crate) struct Connection<'a> {
    router: &'a Router,
    socket: Socket<'a, Stream>,
    client: Client,
    last_reply_id: u32,
    /// That of the last request.
    compressor: Option<Compressor>,
}

impl<'a> Connection<'a> {
    /// Ends with an error, also when the client just leaves.
    pub(crate) async fn serve(router: &'a Router, stream: TcpStream, seat: Seat) -> io::Result<()> {
        stream.set_nodelay(true)?;
        router.clients.count_connection();
        // When a stranger must have logged in. `None` while it is no stranger, or has last acted as a monitor.
        let mut deadline = Some(Instant::now() + LOGIN_LIMIT);
        let stream = timeout(LOGIN_LIMIT, Box::pin(router.gate.admit(stream))).await??;
        let socket = Socket::new(&router.socket_memory, stream);
        let client = Client::new(seat.connection, router.gate.needs_login);
        let mut connection = Self { router, socket, client, last_reply_id: 0, compressor: None };
        loop {
            let was_stranger = connection.client.is_stranger();
            let message = match was_stranger {
                true => Box::pin(connection.receive_from_stranger(&mut deadline)).await?,
                false => connection.socket.receive(MAX_MESSAGE_BYTES).await?,
            };
            router.clients.count_request(message.bytes.len(), message.sent_bytes);
            connection.compressor = message.compressor;
            let (header, command, answer) = connection.answer(&message.bytes).await?;
            // Others may wait for its memory, and this client may never read.
            drop(message);
            if was_stranger || matches!(command, Command::Logout | Command::SaslContinue) {
                seat.note(&connection.client.principal);
            }
            if command == Command::Logout && !was_stranger {
                deadline = Some(Instant::now() + LOGIN_LIMIT);
            } else if command == Command::Hello && !connection.client.is_logging_in() {
                deadline = None;
            }
            if header.wants_reply {
                connection.send(header, false, answer).await?;
            }
        }
    }

    /// A monitor's time starts again with the first byte of each message.
    async fn receive_from_stranger(&mut self, deadline: &mut Option<Instant>) -> io::Result<Message<'a>> {
        if deadline.is_none() {
            timeout(MONITOR_REST, self.socket.wait()).await??;
        }
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + LOGIN_LIMIT);
        // A timeout does not stop a client whose next message is always there.
        if Instant::now() >= deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        timeout_at(deadline, self.socket.receive(MAX_STRANGER_BYTES)).await?
    }

    /// The last reply to a message. Only a streaming `hello` has earlier ones, which are sent here.
    async fn answer(&mut self, message: &Bytes) -> io::Result<(Header, Command, Outgoing)> {
        let began = Instant::now();
        let (mut header, contents) = wire::parse(message).map_err(io::Error::other)?;
        let body = contents.as_ref().ok().map(|contents| contents.body);
        let command = body.map_or(Command::Other, Command::of);
        let poll = body.filter(|body| command == Command::Hello && hello::is_long_poll(body));
        let mut observed = 0;
        let mut result = match contents {
            // It would hold shared memory for as long as its client likes.
            Ok(_) if poll.is_some() && message.len() > BUFFER_BYTES => {
                let cause = format!("a hello with maxAwaitTimeMS may take at most {BUFFER_BYTES} bytes");
                Err(Error::new(Code::BAD_VALUE, cause).into())
            }
            Ok(contents) => {
                self.router.clients.count_operations(&contents);
                let ends_with_client = poll.is_some() || header.wants_reply && only_reads(command, contents.body);
                let running =
                    pin!(commands::run(self.router, &mut self.client, command, header.legacy, message, contents));
                let tracked = pin!(causality::track(running));
                let result;
                (result, observed) =
                    if ends_with_client { self.socket.while_open(tracked).await? } else { tracked.await };
                result
            }
            Err(error) => Err(error.into()),
        };
        metrics::count(command, poll.is_none().then(|| began.elapsed()), result.is_err());
        while let (true, Some(body)) = (header.exhaust_allowed && header.wants_reply && result.is_ok(), poll) {
            self.send(header, true, Outgoing::finish(result)).await?;
            header.request_id = self.last_reply_id;
            let answer = self.socket.while_open(hello::again(self.router, &self.client, body)).await?;
            result = answer.map(Into::into).map_err(Into::into);
        }
        let reply = Outgoing::finish(result);
        let tells_time = command != Command::Hello && !self.client.is_stranger();
        Ok((header, command, if tells_time { reply.stamped(command, observed) } else { reply }))
    }

    async fn send(&mut self, to: Header, more_to_come: bool, reply: Outgoing) -> io::Result<()> {
        if self.client.is_stranger() {
            return Box::pin(timeout(LOGIN_LIMIT, self.write(to, more_to_come, reply))).await?;
        }
        self.write(to, more_to_come, reply).await
    }

    async fn write(&mut self, to: Header, more_to_come: bool, reply: Outgoing) -> io::Result<()> {
        self.last_reply_id = self.last_reply_id.wrapping_add(1);
        let prefix = wire::reply_prefix(to, self.last_reply_id, more_to_come, reply.byte_count());
        let length = prefix.len() + reply.byte_count();
        let Some(compressor) = self.compressor.filter(|_| length >= MIN_COMPRESSED_BYTES) else {
            self.router.clients.count_reply(length, length);
            if reply.is_shared() {
                return Box::pin(self.socket.send_shared(Buf::chain(&prefix[..], reply.into_pieces()))).await;
            }
            return self.socket.send(Buf::chain(&prefix[..], &reply.into_bytes()[..])).await;
        };
        let whole = [prefix, reply.into_bytes()].concat();
        let compressed = compressor.compress(whole).await?;
        self.router.clients.count_reply(length, compressed.len());
        self.socket.send(compressed).await
    }
}

/// As in MongoDB, such a command stops when its client leaves, and any other runs to its end.
fn only_reads(command: Command, body: &RawDocument) -> bool {
    match command {
        Command::Find | Command::Count | Command::Distinct => true,
        Command::Aggregate => {
            let pipeline = find(body, "pipeline").and_then(|pipeline| pipeline.value().as_array());
            let last = pipeline.and_then(|stages| fields(fields(stages).last()?.document()?).next());
            !last.is_some_and(|stage| matches!(stage.name(), "$out" | "$merge"))
        }
        _ => false,
    }
}
