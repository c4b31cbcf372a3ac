//! Binary data as text, for `$convert`.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bson::Uuid;
use bson::spec::BinarySubtype;

use super::prelude::*;

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
static BASE64: GeneralPurpose = GeneralPurpose::new(&STANDARD, LENIENT);
static BASE64_URL: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    LENIENT.with_encode_padding(false).with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// `Uuid` for a UUID, and otherwise `Base64`. It only prints.
    Auto,
    Base64,
    Base64Url,
    Hex,
    Utf8,
    Uuid,
}

impl Format {
    pub(super) fn read(operands: &Operands<'_>, name: &Evaluated<'_>) -> Result<Option<Format>> {
        if name.is_nullish() {
            return Ok(None);
        }
        Ok(Some(match operands.string(name, 4341114)? {
            "auto" => Format::Auto,
            "base64" => Format::Base64,
            "base64url" => Format::Base64Url,
            "hex" => Format::Hex,
            "utf8" => Format::Utf8,
            "uuid" => Format::Uuid,
            name => return Err(operands.error(4341125, format_args!("has no format '{name:.100}'"))),
        }))
    }

    pub(super) fn print(self, subtype: BinarySubtype, bytes: &[u8]) -> Option<String> {
        let uuid = || {
            let bytes = bytes.try_into().ok().filter(|_| subtype == BinarySubtype::Uuid)?;
            Some(Uuid::from_bytes(bytes).to_string())
        };
        match self {
            Format::Auto => uuid().or_else(|| Format::Base64.print(subtype, bytes)),
            Format::Base64 => Some(BASE64.encode(bytes)),
            Format::Base64Url => Some(BASE64_URL.encode(bytes)),
            Format::Hex => Some(hex::encode_upper(bytes)),
            Format::Utf8 => str::from_utf8(bytes).ok().map(String::from),
            Format::Uuid => uuid(),
        }
    }

    pub(super) fn parse(self, subtype: BinarySubtype, text: &str) -> Option<Evaluated<'static>> {
        const HYPHENATED_LENGTH: usize = 36;
        let bytes = match self {
            _ if (self == Format::Uuid) != (subtype == BinarySubtype::Uuid) => None,
            Format::Auto => None,
            Format::Base64 => BASE64.decode(text).ok(),
            Format::Base64Url => BASE64_URL.decode(text).ok(),
            Format::Hex => hex::decode(text).ok(),
            Format::Utf8 => Some(text.into()),
            Format::Uuid => {
                Uuid::parse_str(text).ok().filter(|_| text.len() == HYPHENATED_LENGTH).map(|id| id.bytes().into())
            }
        };
        labelled(subtype, &bytes?)
    }
}

/// None for the old subtype, unless the bytes start with the length that it repeats. No driver could read that.
pub(super) fn labelled(subtype: BinarySubtype, bytes: &[u8]) -> Option<Evaluated<'static>> {
    let has_length =
        bytes.split_first_chunk().is_some_and(|(length, rest)| u32::from_le_bytes(*length) as usize == rest.len());
    (subtype != BinarySubtype::BinaryOld || has_length)
        .then(|| Evaluated::from(Value::Binary(subtype, bytes)).detached())
}

pub(super) fn read_subtype(operands: &Operands<'_>, subtype: &Evaluated<'_>) -> Result<BinarySubtype> {
    if subtype.value().is_none() {
        return Ok(BinarySubtype::Generic);
    }
    operands.number(subtype, 4341108)?;
    match operands.int32(subtype, 4341106)? {
        number @ (0..=9 | 128..=255) => Ok((number as u8).into()),
        number => Err(operands.error(4341107, format_args!("has no binary subtype {number}"))),
    }
}
