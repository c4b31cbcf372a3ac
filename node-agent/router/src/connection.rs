//! One client's connection: a request, then its reply.

use std::io;
use std::pin::pin;

use ballast_query::{Code, Error, fields, find};
use bson::RawDocument;
use bytes::{Buf, Bytes};
use tokio::net::TcpStream;

use crate::Router;
use crate::commands::{self, hello};
use crate::compression::Compressor;
use crate::outgoing::Outgoing;
use crate::socket::{BUFFER_BYTES, Socket};
use crate::wire::{self, Header};

/// A shorter reply fits in one packet as it is.
const MIN_COMPRESSED_BYTES: usize = 1 << 10;

pub(crate) struct Connection<'a> {
    router: &'a Router,
    socket: Socket<'a, TcpStream>,
    id: i64,
    last_reply_id: u32,
    /// That of the last request.
    compressor: Option<Compressor>,
}

impl<'a> Connection<'a> {
    /// Ends with an error, also when the client just leaves.
    pub(crate) async fn serve(router: &'a Router, stream: TcpStream, id: i64) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let _presence = router.clients.enter(id, stream.peer_addr()?);
        let socket = Socket::new(&router.socket_memory, stream);
        let mut connection = Self { router, socket, id, last_reply_id: 0, compressor: None };
        loop {
            let message = connection.socket.receive().await?;
            router.clients.count_request(message.bytes.len(), message.sent_bytes);
            connection.compressor = message.compressor;
            let (header, answer) = connection.answer(&message.bytes).await?;
            // Others may wait for its memory, and this client may never read.
            drop(message);
            if header.wants_reply {
                connection.send(header, false, answer).await?;
            }
        }
    }

    /// The last reply to a message. Only a streaming `hello` has earlier ones, which are sent here.
    async fn answer(&mut self, message: &Bytes) -> io::Result<(Header, Outgoing)> {
        let (mut header, contents) = wire::parse(message).map_err(io::Error::other)?;
        let poll = contents.as_ref().ok().map(|contents| contents.body).filter(|body| hello::is_long_poll(body));
        let mut result = match contents {
            // It would hold shared memory for as long as its client likes.
            Ok(_) if poll.is_some() && message.len() > BUFFER_BYTES => {
                let cause = format!("a hello with maxAwaitTimeMS may take at most {BUFFER_BYTES} bytes");
                Err(Error::new(Code::BAD_VALUE, cause).into())
            }
            Ok(contents) => {
                self.router.clients.count_operations(&contents);
                let ends_with_client = poll.is_some() || header.wants_reply && only_reads(contents.body);
                let running = pin!(commands::run(self.router, self.id, header.legacy, message, contents));
                if ends_with_client { self.socket.while_open(running).await? } else { running.await }
            }
            Err(error) => Err(error.into()),
        };
        while let (true, Some(body)) = (header.exhaust_allowed && header.wants_reply && result.is_ok(), poll) {
            self.send(header, true, Outgoing::finish(result)).await?;
            header.request_id = self.last_reply_id;
            let answer = self.socket.while_open(hello::again(self.router, self.id, body)).await?;
            result = answer.map(Into::into).map_err(Into::into);
        }
        Ok((header, Outgoing::finish(result)))
    }

    async fn send(&mut self, to: Header, more_to_come: bool, reply: Outgoing) -> io::Result<()> {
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
fn only_reads(command: &RawDocument) -> bool {
    match fields(command).next().map(|first| first.name()) {
        Some("find" | "count" | "distinct") => true,
        Some("aggregate") => {
            let pipeline = find(command, "pipeline").and_then(|pipeline| pipeline.value().as_array());
            let last = pipeline.and_then(|stages| fields(fields(stages).last()?.document()?).next());
            !last.is_some_and(|stage| matches!(stage.name(), "$out" | "$merge"))
        }
        _ => false,
    }
}
