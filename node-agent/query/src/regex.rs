//! Regular expressions in the dialect of PCRE2.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use pcre2::bytes::{self, RegexBuilder};

use crate::{Code, Error, Result};

const MAX_PATTERN_BYTES: usize = 32_764;
const LARGE_STACK_BYTES: usize = 8 << 20;
/// `PCRE2_ERROR_JIT_STACKLIMIT`.
const OUT_OF_STACK: i32 = -46;

/// PCRE2's limit on backtracking turns a match that would never end into an error.
#[derive(Clone, Debug)]
pub struct Regex(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    options: String,
    builder: RegexBuilder,
    regex: bytes::Regex,
    /// A stack of its own costs system calls, and few matches need one.
    with_large_stack: OnceLock<Result<bytes::Regex, pcre2::Error>>,
}

/// Where a match lies, in bytes, and where each of its groups does.
pub struct Found {
    pub whole: Range<usize>,
    pub groups: Vec<Option<Range<usize>>>,
}

impl Regex {
    pub const INVALID_PATTERN: Code = Code(51091);

    pub fn new(pattern: &str, options: &str) -> Result<Regex> {
        if pattern.contains('\0') || options.contains('\0') {
            return Err(Error::new(Code::BAD_VALUE, "a regular expression cannot hold a null byte"));
        }
        let mut builder = RegexBuilder::new();
        builder.utf(true).jit_if_available(true);
        for option in options.chars() {
            match option {
                'i' => builder.caseless(true),
                'm' => builder.multi_line(true),
                's' => builder.dotall(true),
                'x' => builder.extended(true),
                'u' => continue,
                _ => return Err(Error::new(Code(51108), format!("'{option}' is no option of a regular expression"))),
            };
        }
        if pattern.len() > MAX_PATTERN_BYTES {
            let message = format!("a regular expression may have at most {MAX_PATTERN_BYTES} bytes");
            return Err(Error::new(Self::INVALID_PATTERN, message));
        }
        let regex = builder.build(pattern).map_err(|error| Error::new(Self::INVALID_PATTERN, error.to_string()))?;
        Ok(Regex(Arc::new(Compiled { options: options.into(), builder, regex, with_large_stack: OnceLock::new() })))
    }

    pub fn pattern(&self) -> &str {
        self.0.regex.as_str()
    }

    pub fn options(&self) -> &str {
        &self.0.options
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.run(|regex| regex.is_match(text.as_bytes()))
    }

    /// The first match from the byte `start` on, which must not lie beyond the text.
    pub fn find_at(&self, text: &str, start: usize) -> Result<Option<Found>> {
        self.run(|regex| {
            let mut places = regex.capture_locations();
            let found = regex.captures_read_at(&mut places, text.as_bytes(), start)?;
            let groups = (1..places.len()).map(|group| places.get(group).map(|(start, end)| start..end));
            Ok(found.map(|found| Found { whole: found.start()..found.end(), groups: groups.collect() }))
        })
    }

    fn run<T>(&self, search: impl Fn(&bytes::Regex) -> Result<T, pcre2::Error>) -> Result<T> {
        let Compiled { builder, regex, with_large_stack, .. } = &*self.0;
        let compile = || builder.clone().max_jit_stack_size(Some(LARGE_STACK_BYTES)).build(regex.as_str());
        search(regex)
            .or_else(|error| match error.code() {
                OUT_OF_STACK => search(with_large_stack.get_or_init(compile).as_ref().map_err(Clone::clone)?),
                _ => Err(error),
            })
            .map_err(|error| Error::new(Code(51156), error.to_string()))
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        (self.pattern(), self.options()) == (other.pattern(), other.options())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_backtracking_is_an_error() {
        let error = Regex::new("^(a+)+$", "").unwrap().is_match(&("a".repeat(50) + "b")).unwrap_err();
        assert_eq!(error.code, Code(51156));
    }

    #[test]
    fn a_deep_match_gets_a_larger_stack() {
        let (regex, text) = (Regex::new("^(a|b)*$", "").unwrap(), "ab".repeat(20_000));
        assert_eq!(regex.is_match(&text), Ok(true));
        assert_eq!(regex.find_at(&text, 0).unwrap().unwrap().whole, 0..text.len());
    }
}
