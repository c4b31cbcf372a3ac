use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::messages::{Caller, Hello, Lane};
use ballast_control::tls::{PeerKeys, Renewed};
use ballast_control::transport::{Connection, Keyring};
use ballast_control::{ClusterId, Generation, NodeId};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);
const OPERATOR: Caller = Caller::Operator(Generation(1));
const AGENT: Caller = Caller::Agent(NodeId(0), Lane::Calls);

fn needs(cluster: &str, security: Security) -> Needs {
    let node = Endpoint { host: format!("{cluster}-0.nodes.shop.svc"), kafka_port: 9092, mongo_port: 27017 };
    Needs {
        cluster: cluster.to_owned(),
        peer_name: format!("shop/{cluster}"),
        security,
        users: vec![ADMIN.to_owned(), "ada".to_owned()],
        hosts: vec![node.host.clone()],
        inside: vec![node],
        outside: Vec::new(),
    }
}

/// Stores what is due, and returns the names written and the remarks.
fn settle(needs: &Needs, stored: &mut Secrets, now: OffsetDateTime) -> (String, String) {
    let Due { secrets, remarks } = due(needs, stored, now);
    let names = secrets.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ");
    stored.extend(secrets);
    assert!(due(needs, stored, now).secrets.is_empty(), "a second round changes nothing");
    (names, remarks.iter().map(|(key, it)| format!("{key} {}: {}\n", it.type_, it.message)).collect())
}

fn tls_secret(pem: &str) -> Files {
    ["tls.crt", "tls.key"].map(|name| (name.to_owned(), pem.to_owned())).into()
}

fn with_named_authority(now: OffsetDateTime) -> (Security, Secrets) {
    let security = Security { authority_secret: Some("ca".into()), ..Security::default() };
    (security, [("ca".to_owned(), tls_secret(&authority::own("shared", None, now).unwrap()))].into())
}

/// What an agent with the Secret `callee` makes of a greeting from the holder of `caller`.
async fn greet(caller: Option<&Files>, from: Caller, cluster: &str, callee: &Files) -> io::Result<()> {
    let keyring = |files: Option<&Files>| -> Keyring {
        let keys = PeerKeys::new(files?[PEER_FILE].as_bytes(), files?[PEER_TRUST_FILE].as_bytes()).unwrap();
        Some(Renewed::by(&watch::Sender::new(Some(Arc::new(keys)))))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, own) = (listener.local_addr().unwrap().to_string(), keyring(caller));
    let hello = Hello { cluster: ClusterId(1), cluster_name: format!("shop/{cluster}"), to: NodeId(1), from };
    let accept = async { Connection::accept(listener.accept().await?.0, keyring(Some(callee))).await };
    let (accepted, _dialed) = tokio::join!(accept, Connection::dial(&address, &hello, &own));
    accepted.map(drop)
}

#[tokio::test]
async fn a_certificate_acts_only_in_its_role_and_cluster_even_under_a_shared_authority() {
    let now = OffsetDateTime::now_utc();
    let (security, mut stored) = with_named_authority(now);
    for (cluster, security) in [("demo", security.clone()), ("other", security), ("apart", Security::default())] {
        settle(&needs(cluster, security), &mut stored, now);
    }
    let mut shown_to_clients = stored["demo.nodes"].clone();
    shown_to_clients.insert(PEER_FILE.to_owned(), shown_to_clients[CLIENTS_FILE].clone());
    stored.insert("clients".to_owned(), shown_to_clients);
    let cases = [
        ("demo.authority", OPERATOR, "demo", true),
        ("demo.nodes", AGENT, "demo", true),
        ("demo.nodes", OPERATOR, "demo", false),
        ("demo.authority", AGENT, "demo", false),
        ("other.nodes", AGENT, "demo", false),
        ("other.nodes", AGENT, "other", false),
        ("other.authority", OPERATOR, "demo", false),
        ("apart.nodes", AGENT, "demo", false),
        ("clients", AGENT, "demo", false),
        ("no TLS", OPERATOR, "demo", false),
    ];
    for (secret, from, cluster, is_accepted) in cases {
        let outcome = greet(stored.get(secret), from, cluster, &stored["demo.nodes"]).await;
        assert_eq!(outcome.is_ok(), is_accepted, "{secret} as {from:?} of {cluster}: {outcome:?}");
    }
}

#[tokio::test]
async fn certificates_are_renewed_after_two_thirds_and_also_once_they_and_their_authority_have_expired() {
    let (now, needs) = (OffsetDateTime::now_utc(), needs("demo", Security::default()));
    let (began, mut stored) = (now - 4000 * DAY, Secrets::new());
    assert_eq!(settle(&needs, &mut stored, began).0, "demo.authority demo.nodes demo-admin demo-ada");
    assert_eq!(settle(&needs, &mut stored, began + 59 * DAY).0, "");
    assert_eq!(settle(&needs, &mut stored, began + 60 * DAY).0, "demo.authority demo.nodes");
    let old = stored.clone();
    assert!(greet(old.get("demo.authority"), OPERATOR, "demo", &old["demo.nodes"]).await.is_err());

    settle(&needs, &mut stored, now);
    greet(stored.get("demo.authority"), OPERATOR, "demo", &stored["demo.nodes"]).await.unwrap();
    assert_eq!(stored["demo-ada"]["password"], old["demo-ada"]["password"]);
}

#[tokio::test]
async fn holders_one_step_apart_still_trust_each_other_while_the_authority_changes() {
    let began = OffsetDateTime::now_utc() - DAY;
    let (security, mut stored) = with_named_authority(began);
    settle(&needs("demo", Security::default()), &mut stored, began);
    let first = stored["demo.nodes"].clone();
    for hours in 0..3 {
        let before = stored["demo.nodes"].clone();
        settle(&needs("demo", security.clone()), &mut stored, began + DAY / 24 * hours);
        assert_ne!(before, stored["demo.nodes"]);
        greet(Some(&before), AGENT, "demo", &stored["demo.nodes"]).await.unwrap();
        greet(stored.get("demo.authority"), OPERATOR, "demo", &before).await.unwrap();
    }
    assert!(greet(Some(&first), AGENT, "demo", &stored["demo.nodes"]).await.is_err());
    assert!(!stored["demo.authority"].contains_key(OWN_AUTHORITY_FILE));
}

#[tokio::test]
async fn whichever_secret_is_deleted_the_operator_and_the_nodes_trust_each_other_at_once() {
    let (now, needs) = (OffsetDateTime::now_utc(), needs("demo", Security::default()));
    for deleted in ["demo.authority", "demo.nodes"] {
        let mut stored = Secrets::new();
        settle(&needs, &mut stored, now - DAY);
        stored.remove(deleted);
        settle(&needs, &mut stored, now);
        greet(stored.get("demo.authority"), OPERATOR, "demo", &stored["demo.nodes"]).await.expect(deleted);
    }
}

#[test]
fn an_authority_that_is_renewed_with_the_same_key_reaches_the_leaves_at_once() {
    let now = OffsetDateTime::now_utc();
    let aged = authority::own("shared", None, now - 3600 * DAY).unwrap();
    let needs = needs("demo", with_named_authority(now).0);
    let mut stored = Secrets::from([("ca".to_owned(), tls_secret(&aged))]);
    settle(&needs, &mut stored, now);
    let before = stored["demo.nodes"][CLIENTS_FILE].clone();
    stored.insert("ca".to_owned(), tls_secret(&authority::own("shared", Some(&aged), now).unwrap()));
    settle(&needs, &mut stored, now + DAY);
    assert_ne!(stored["demo.nodes"][CLIENTS_FILE], before);
}

#[test]
fn a_named_secret_that_is_of_no_use_is_explained_and_replaces_nothing() {
    let now = OffsetDateTime::now_utc();
    let mut running = Secrets::new();
    settle(&needs("demo", Security::default()), &mut running, now);
    let (leaf, ca) =
        (running["demo.nodes"][CLIENTS_FILE].clone(), running["demo.authority"][OWN_AUTHORITY_FILE].clone());
    let mismatched = Files::from([("tls.crt".to_owned(), ca), ("tls.key".to_owned(), leaf.clone())]);
    let expired = authority::own("old", None, now - 4000 * DAY).unwrap();
    let cases = [
        (true, None, "it does not exist"),
        (true, Some(tls_secret(&leaf)), "its certificate is not that of a CA"),
        (true, Some(mismatched), "its key is unusable, or not that of its certificate"),
        (true, Some(tls_secret(&expired)), "its certificate has expired"),
        (false, Some(Files::new()), "it has no tls.crt"),
        (false, Some(tls_secret("hunter2")), "it holds no certificate in PEM"),
        (false, Some(tls_secret(&expired)), "its certificate has expired"),
    ];
    for (is_authority, secret, cause) in cases {
        let name = |is_used: bool| is_used.then(|| "mine".to_owned());
        let (authority_secret, certificate_secret) = (name(is_authority), name(!is_authority));
        let needs = needs("demo", Security { authority_secret, certificate_secret, ..Security::default() });
        let (mut stored, mut fresh) = (running.clone(), Secrets::from_iter(name(true).zip(secret)));
        stored.extend(fresh.clone());
        let remarks = settle(&needs, &mut stored, now).1;
        assert!(remarks.starts_with(&format!("StorageCluster demo Applied: Secret mine: {cause}")), "{remarks}");
        assert!(!remarks.contains("Ready") && stored["demo.nodes"][CLIENTS_FILE] == leaf, "{cause}");
        assert!(settle(&needs, &mut fresh, now).1.contains("StorageCluster demo Ready: Secret mine"), "{cause}");
    }
}

#[test]
fn a_users_own_password_is_kept_and_escaped_or_refused_without_being_quoted() {
    let (needs, now) = (needs("demo", Security::default()), OffsetDateTime::now_utc());
    let with = |password: &str| Secrets::from([("demo-ada".into(), [("password".into(), password.into())].into())]);
    let mut stored = with("p@ss/w:rd%");
    assert_eq!(settle(&needs, &mut stored, now).1, "");
    assert!(
        stored["demo-ada"]["mongodb-uri"].starts_with("mongodb://ada:p%40ss%2Fw%3Ard%25@demo-0.nodes.shop.svc:27017/?")
    );
    for password in ["", "short", "line-end\n", "a \"quote\"", "pässwörter"] {
        let mut stored = with(password);
        let remarks = settle(&needs, &mut stored, now).1;
        assert!(
            remarks.starts_with("StorageUser ada Ready: Secret demo-ada: its password must have 8 to"),
            "{remarks}"
        );
        let verifiers = Locksmith::default().verifiers(&needs, Some(ClusterId(1)), &stored);
        assert_eq!(verifiers.keys().collect::<Vec<_>>(), [ADMIN]);
    }
}
