//! Dotted field paths.

use crate::regex::Regex;
use crate::{Code, Error, Result};

/// MongoDB's limit. It also bounds every recursion along a path.
const MAX_PARTS: usize = 200;

pub(crate) type Path = Vec<String>;

/// The memory that the parsed paths and patterns of one filter, update or projection may take.
const MAX_PARSED_BYTES: usize = 64 << 20;
/// About what a part takes besides its text, and what the condition or change at a path takes.
const PART_BYTES: usize = 32;
const USE_BYTES: usize = 128;
/// About what a compiled pattern takes.
const REGEX_BYTES: usize = 2048;
const REGEX_BYTES_PER_BYTE: usize = 16;

/// Bounds a parser's paths. A name is sent once and copied for each thing nested in it, so the size of the request
/// alone would let time and memory grow with its square.
#[derive(Default)]
pub(crate) struct Allowance {
    spent: usize,
}

impl Allowance {
    pub(crate) fn spend(&mut self, path: &[String]) -> Result<()> {
        self.spend_bytes(USE_BYTES + path.iter().map(|part| PART_BYTES + part.len()).sum::<usize>())
    }

    pub(crate) fn regex(&mut self, pattern: &str, options: &str) -> Result<Regex> {
        self.spend_bytes(REGEX_BYTES + REGEX_BYTES_PER_BYTE * pattern.len())?;
        Regex::new(pattern, options)
    }

    fn spend_bytes(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        if self.spent > MAX_PARSED_BYTES {
            let limit = MAX_PARSED_BYTES >> 20;
            let message = format!("a filter, update or projection takes more than {limit} MiB once parsed");
            return Err(Error::new(Code::OVERFLOW, message));
        }
        Ok(())
    }
}

pub(crate) fn split(dotted: &str) -> Result<Path> {
    let path: Path = dotted.split('.').take(MAX_PARTS + 1).map(String::from).collect();
    if path.len() > MAX_PARTS {
        return Err(Error::new(Code::OVERFLOW, format!("a field path has more than {MAX_PARTS} parts")));
    }
    Ok(path)
}

/// Splits a path of a sort or a projection, where no part may be empty or look like an operator.
pub(crate) fn split_strictly(dotted: &str) -> Result<Path> {
    let path = split(dotted)?;
    let is_operator = |part: &String| part.starts_with('$') && !is_reference_field(part);
    let (code, problem) = match () {
        () if dotted.is_empty() => (40352, "is empty"),
        () if dotted.ends_with('.') => (40353, "ends with a dot"),
        () if path.iter().any(String::is_empty) => (15998, "has an empty part"),
        () if path.iter().any(is_operator) => (16410, "has a part that starts with '$'"),
        () => return Ok(path),
    };
    Err(Error::new(Code(code), format!("the field path '{dotted}' {problem}")))
}

/// The fields of a DBRef start with `$`, but are data.
pub(crate) fn is_reference_field(name: &str) -> bool {
    matches!(name, "$ref" | "$id" | "$db")
}

/// The array index that a part names: digits, with no leading zero.
pub(crate) fn index(part: &str) -> Option<usize> {
    match part.as_bytes() {
        [b'0'] | [b'1'..=b'9', ..] => part.parse().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use bson::raw::{CString, cstr};
    use bson::{RawDocumentBuf, rawdoc};

    use crate::testing::update;
    use crate::{Code, Filter, Projection};

    fn ones(names: impl Iterator<Item = String>) -> RawDocumentBuf {
        names.map(|name| (CString::try_from(name).unwrap(), 1)).collect()
    }

    fn under_a_long_name(inner: RawDocumentBuf) -> RawDocumentBuf {
        RawDocumentBuf::from_iter([(CString::try_from("x".repeat(1 << 20)).unwrap(), inner)])
    }

    #[test]
    fn a_long_name_cannot_be_multiplied() {
        let filter = |count| under_a_long_name(RawDocumentBuf::from_iter(vec![(cstr!("$ne"), 1); count]));
        assert!(Filter::parse(&filter(10), &Default::default()).is_ok());
        assert_eq!(
            Filter::parse(&filter(100), &Default::default()).err().map(|error| error.code),
            Some(Code::OVERFLOW)
        );

        let projection = |count: usize| under_a_long_name(ones((0..count).map(|number| number.to_string())));
        assert!(Projection::for_find(&projection(10), &Default::default()).is_ok());
        assert_eq!(
            Projection::for_find(&projection(100), &Default::default()).err().map(|error| error.code),
            Some(Code::OVERFLOW)
        );
    }

    #[test]
    fn many_short_parts_count_too() {
        let paths = |count: usize| ones((0..count).map(|number| format!("{}{number}", "a.".repeat(198))));
        assert!(update(&rawdoc! {"$unset": paths(100)}).is_ok());
        let paths = paths(11_000);
        assert_eq!(Filter::parse(&paths, &Default::default()).err().map(|error| error.code), Some(Code::OVERFLOW));
        assert_eq!(update(&rawdoc! {"$unset": paths}).err().map(|error| error.code), Some(Code::OVERFLOW));
    }
}
