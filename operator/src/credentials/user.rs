//! What a user's Secret holds: all that a client needs to connect.

use ballast_control::catalog::Endpoint;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{CA_FILE, Files, Needs};

const PASSWORD_FILE: &str = "password";
const PASSWORD_LENGTHS: std::ops::RangeInclusive<usize> = 8..=256;
/// Enough for any client to start from.
const MAX_ADDRESSES: usize = 64;

/// Kafka takes a password as it is and MongoDB normalizes it, so only ASCII means the same to both.
pub(super) fn password(files: &Files) -> Option<Result<&str, String>> {
    let password = files.get(PASSWORD_FILE)?;
    let is_plain = password.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
    let (least, most) = PASSWORD_LENGTHS.into_inner();
    let rule = || {
        format!("its password must have {least} to {most} ASCII characters, and no space, line end, '\"' or backslash")
    };
    Some(if is_plain && PASSWORD_LENGTHS.contains(&password.len()) { Ok(password) } else { Err(rule()) })
}

/// `authority` is empty if clients trust the certificate without being told to.
pub(super) fn files(needs: &Needs, user: &str, password: &str, authority: &str) -> Files {
    let mut files = Files::from([
        ("username".to_owned(), user.to_owned()),
        (PASSWORD_FILE.to_owned(), password.to_owned()),
        (CA_FILE.to_owned(), authority.to_owned()),
        ("client.properties".to_owned(), properties(needs, user, password, authority)),
    ]);
    for (prefix, endpoints) in [("", &needs.inside), ("external-", &needs.outside)] {
        if !endpoints.is_empty() {
            files.insert(format!("{prefix}kafka-bootstrap"), addresses(endpoints, |it| it.kafka_port));
            files.insert(format!("{prefix}mongodb-uri"), uri(needs, user, password, endpoints));
        }
    }
    files
}

fn addresses(endpoints: &[Endpoint], port: fn(&Endpoint) -> u16) -> String {
    let address = |endpoint: &Endpoint| match endpoint.host.contains(':') {
        true => format!("[{}]:{}", endpoint.host, port(endpoint)),
        false => format!("{}:{}", endpoint.host, port(endpoint)),
    };
    endpoints.iter().take(MAX_ADDRESSES).map(address).collect::<Vec<_>>().join(",")
}

fn uri(needs: &Needs, user: &str, password: &str, endpoints: &[Endpoint]) -> String {
    let (hosts, tls) = (addresses(endpoints, |it| it.mongo_port), needs.security.has_tls());
    if !needs.security.needs_login() {
        return format!("mongodb://{hosts}/?tls={tls}");
    }
    let password = utf8_percent_encode(password, NON_ALPHANUMERIC);
    format!("mongodb://{user}:{password}@{hosts}/?tls={tls}&authSource=admin&authMechanism=SCRAM-SHA-256")
}

/// For Kafka's Java clients and tools. It names no file, so it works wherever it is mounted.
fn properties(needs: &Needs, user: &str, password: &str, authority: &str) -> String {
    let (has_tls, needs_login) = (needs.security.has_tls(), needs.security.needs_login());
    let protocol = [if needs_login { "SASL_" } else { "" }, if has_tls { "SSL" } else { "PLAINTEXT" }].concat();
    let mut text = format!("bootstrap.servers={}\n", addresses(&needs.inside, |it| it.kafka_port));
    text += &format!("security.protocol={protocol}\n");
    if needs_login {
        let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
        text += "sasl.mechanism=SCRAM-SHA-256\n";
        text += &format!("sasl.jaas.config={module} required username=\"{user}\" password=\"{password}\";\n");
    }
    if has_tls && !authority.is_empty() {
        let certificates = authority.lines().collect::<Vec<_>>().join("\\n");
        text += &format!("ssl.truststore.type=PEM\nssl.truststore.certificates={certificates}\n");
    }
    text
}
