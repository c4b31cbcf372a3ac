//! Runs a stream's own stages over its events, and splits those that are too large.

use std::collections::VecDeque;

use ballast_query::pipeline::{Chain, Next};
use ballast_query::{Code, Error, MAX_DOCUMENT_BYTES, Result, Value, Writer, document, fields, find};
use ballast_shard::Token;
use bson::{RawDocument, rawdoc};
use bytes::Bytes;

/// What a fragment takes besides the event's fields.
const FRAGMENT_BYTES: usize = 256;

/// Events in their order, each with its token.
type Queue = VecDeque<(Token, Bytes)>;

#[derive(Default)]
pub(super) struct Shaper {
    pub(super) chain: Option<Chain>,
    pub(super) splits: bool,
    pub(super) input: Queue,
    pub(super) output: Queue,
    /// What the stream ends with, after the output.
    pub(super) failure: Option<Error>,
}

impl Shaper {
    pub(super) fn is_empty(&self) -> bool {
        self.input.is_empty() && self.output.is_empty() && self.failure.is_none()
    }

    pub(super) fn clear(&mut self) {
        (self.input, self.output, self.failure) = (Queue::new(), Queue::new(), None);
    }

    /// Makes about one batch of output. What is not after `delivered` is left out.
    pub(super) fn run(&mut self, delivered: Token) {
        let mut bytes = 0;
        while bytes < MAX_DOCUMENT_BYTES
            && let Some((token, event)) = self.input.pop_front()
        {
            match self.shape(token, event) {
                Ok(parts) => {
                    bytes += parts.iter().map(|(_, part)| part.len()).sum::<usize>();
                    self.output.extend(parts.into_iter().filter(|(token, _)| *token > delivered));
                }
                Err(error) => (self.failure, self.input) = (Some(error), Queue::new()),
            }
        }
    }

    pub(super) fn weight(&self) -> usize {
        let events = self.input.iter().chain(&self.output).map(|(_, event)| size_of::<(Token, Bytes)>() + event.len());
        events.sum::<usize>() + self.chain.as_ref().map_or(0, Chain::weight)
    }

    fn shape(&mut self, token: Token, event: Bytes) -> Result<Vec<(Token, Bytes)>> {
        let shaped = match &mut self.chain {
            None => Some(event),
            Some(chain) => pass(chain, event)?,
        };
        match shaped {
            None => Ok(Vec::new()),
            Some(event) if event.len() <= MAX_DOCUMENT_BYTES => Ok(vec![(token, event)]),
            Some(event) if self.splits => split(token, document(&event)?),
            Some(event) => Err(too_large("an event", event.len(), "drop fields, or add $changeStreamSplitLargeEvent")),
        }
    }
}

fn too_large(what: &str, bytes: usize, advice: &str) -> Error {
    let message = format!("{what} of {bytes} bytes is larger than the limit of {MAX_DOCUMENT_BYTES}; {advice}");
    Error::new(Code::BSON_OBJECT_TOO_LARGE, message)
}

fn id_of(event: &[u8]) -> Result<Option<Value<'_>>> {
    Ok(find(document(event)?, "_id").map(|id| id.value()))
}

fn pass(chain: &mut Chain, event: Bytes) -> Result<Option<Bytes>> {
    let mut shaped = None;
    chain.push(event.clone());
    loop {
        match chain.pull()? {
            Next::Document(document) => shaped = Some(document),
            Next::Busy => {}
            Next::Hungry | Next::Done => break,
        }
    }
    match shaped {
        Some(shaped) if id_of(&shaped)? != id_of(&event)? => {
            let message = "a stage has changed an event's _id, which is its resume token";
            Err(Error::new(Code::CHANGE_STREAM_FATAL_ERROR, message))
        }
        shaped => Ok(shaped),
    }
}

/// Shares the top-level fields out, in their order. The last fragment has the event's own token.
fn split(token: Token, event: &RawDocument) -> Result<Vec<(Token, Bytes)>> {
    let (mut groups, mut room) = (Vec::new(), 0);
    for field in fields(event).filter(|field| field.name() != "_id") {
        let bytes = 2 + field.name().len() + field.value_bytes().len();
        if bytes > MAX_DOCUMENT_BYTES {
            return Err(too_large("a field of an event", bytes, "drop it"));
        }
        if bytes > room {
            groups.push(Vec::new());
            room = MAX_DOCUMENT_BYTES - FRAGMENT_BYTES;
        }
        room = room.saturating_sub(bytes);
        groups.last_mut().into_iter().for_each(|group| group.push(field));
    }
    if groups.len() > usize::from(token.part) {
        return Err(too_large("an event", event.as_bytes().len(), "drop fields"));
    }
    let count = groups.len() as u8;
    let fragment = |(number, group): (u8, &Vec<_>)| {
        let (token, mut out) = (
            if number == count { token } else { Token { part: number, ..token } },
            Writer::with_capacity(FRAGMENT_BYTES),
        );
        out.value("_id", Value::Document(&token.to_document()));
        out.value("splitEvent", Value::Document(&rawdoc! { "fragment": i32::from(number), "of": i32::from(count) }));
        group.iter().for_each(|field| out.copy(field));
        (token, out.finish().into_bytes().into())
    };
    Ok((1..=count).zip(&groups).map(fragment).collect())
}
