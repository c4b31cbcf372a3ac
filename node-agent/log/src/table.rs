//! The table: every replica's state as of a point in the journal. It is stored twice, as all depends on it.

use std::fs;
use std::io::{Error, ErrorKind, Result};
use std::path::Path;

use ballast_control::envelope::{self, OpenError};

use crate::files;
use crate::journal::Origin;
use crate::state::State;

const VERSION: u16 = 1;
/// In the order of writing. The journal is kept until both are written, so either will do.
const COPIES: [&str; 2] = ["table-0", "table-1"];

pub(crate) enum Loaded {
    Sound(Origin, State),
    Damaged,
    Absent,
}

pub(crate) fn encode(origin: Origin, state: &State) -> Vec<u8> {
    envelope::seal(VERSION, &(origin, state))
}

pub(crate) fn store(root: &Path, encoded: &[u8]) -> Result<()> {
    COPIES.iter().try_for_each(|name| {
        let path = root.join(name);
        envelope::replace_file(&path, encoded).map_err(|error| files::at(&path, error))
    })
}

pub(crate) fn load(root: &Path) -> Result<Loaded> {
    let mut loaded = Loaded::Absent;
    for path in COPIES.map(|name| root.join(name)) {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            read => read.map_err(|error| files::at(&path, error))?,
        };
        match envelope::open(VERSION, &bytes) {
            Ok((origin, state)) => return Ok(Loaded::Sound(origin, state)),
            Err(OpenError::Damaged) => {
                tracing::warn!(path = %path.display(), "a copy of the table is damaged");
                loaded = Loaded::Damaged;
            }
            Err(error) => return Err(files::at(&path, Error::new(ErrorKind::Unsupported, error))),
        }
    }
    Ok(loaded)
}
