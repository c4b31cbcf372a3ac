//! Reads the files that `-f` names.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ballast_crds::{MAX_MANIFEST_BYTES, ManifestError, Resource, parse_manifest};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The file's name, for messages.
    pub(crate) origin: String,
    pub(crate) resources: Vec<Resource>,
}

impl Manifest {
    pub(crate) fn quickstart() -> anyhow::Result<Self> {
        Self::read("the quickstart", &include_bytes!("../../examples/quickstart.yaml")[..])
    }

    pub(crate) fn read(origin: &str, source: impl Read) -> anyhow::Result<Self> {
        Ok(Self { origin: origin.to_owned(), resources: resources(source).with_context(|| origin.to_owned())? })
    }
}

pub(crate) fn read_all(files: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let read = |file: &PathBuf| {
        if file == Path::new("-") {
            return Manifest::read("standard input", io::stdin());
        }
        let origin = file.display().to_string();
        Manifest::read(&origin, File::open(file).with_context(|| format!("cannot open {origin}"))?)
    };
    files.iter().map(read).collect()
}

fn resources(source: impl Read) -> anyhow::Result<Vec<Resource>> {
    let mut bytes = Vec::new();
    source.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_MANIFEST_BYTES, ManifestError::TooLarge);
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "the text is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8");
    let resources = parse_manifest(&text)?;
    ensure!(!resources.is_empty(), "there is no resource in it");
    Ok(resources)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = include_str!("../../examples/zones.yaml");

    #[test]
    fn a_file_reads_the_same_however_an_editor_saved_it() {
        let messy = format!("\u{feff}---\n# café\n---\n{CLEAN}---\n\n").replace('\n', "\r\n");
        let utf16: Vec<_> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [messy.as_bytes(), &utf16] {
            assert_eq!(resources(bytes).unwrap(), resources(CLEAN.as_bytes()).unwrap());
        }
    }

    #[test]
    fn a_refusal_names_the_file_the_resource_and_the_field() {
        let error = Manifest::read("a.yaml", CLEAN.replace("database:", "databse:").as_bytes()).unwrap_err();
        let message = format!("{error:#}");
        assert!(message.starts_with("a.yaml: Collection accounts") && message.contains("spec.databse"), "{message}");
    }

    #[test]
    fn endless_or_empty_input_is_refused() {
        assert!(resources(io::repeat(b'#')).unwrap_err().to_string().contains("larger than"));
        assert!(resources(&b"# nothing\n"[..]).unwrap_err().to_string().contains("no resource"));
    }
}
