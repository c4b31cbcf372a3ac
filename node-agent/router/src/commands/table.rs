//! Every command, with the names that it goes by and its rule. Handlers are found by this table, so none lacks a rule.

use ballast_control::access::Access::{Admin, Read, Write};
use bson::RawDocument;

use crate::access::Rule;

macro_rules! commands {
    ($($command:ident = $name:literal $(| $alias:literal)*: $rule:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Command {
            $($command,)*
            /// One that Ballast has not.
            Other,
        }

        impl Command {
            pub(crate) const ALL: &[Self] = &[$(Self::$command,)* Self::Other];

            pub(crate) fn of(body: &RawDocument) -> Self {
                match ballast_query::fields(body).next().map_or("", |first| first.name()) {
                    $($name $(| $alias)* => Self::$command,)*
                    _ => Self::Other,
                }
            }

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$command => $name,)*
                    Self::Other => "other",
                }
            }

            pub(crate) fn rule(self) -> Rule {
                match self {
                    $(Self::$command => $rule,)*
                    Self::Other => Rule::Login,
                }
            }
        }
    };
}

commands! {
    // Its handler adds what the stages need, once they are parsed.
    Aggregate = "aggregate": Rule::Pipeline,
    Count = "count": Rule::Collection(Read),
    Distinct = "distinct": Rule::Collection(Read),
    Explain = "explain": Rule::Explain,
    Find = "find": Rule::Collection(Read),
    // Each cursor's ticket decides.
    GetMore = "getMore": Rule::Login,
    KillCursors = "killCursors": Rule::Login,

    BulkWrite = "bulkWrite": Rule::Bulk,
    Delete = "delete": Rule::Collection(Write),
    FindAndModify = "findAndModify" | "findandmodify": Rule::Documents,
    Insert = "insert": Rule::Documents,
    Update = "update": Rule::Documents,

    // For a view, both also need Read on all that it reads.
    CollMod = "collMod": Rule::Collection(Admin),
    Create = "create": Rule::Collection(Write),
    CollStats = "collStats" | "collstats": Rule::Statistics(&Rule::Collection(Read)),
    CreateIndexes = "createIndexes": Rule::Collection(Write),
    DataSize = "dataSize" | "datasize": Rule::FullName(Read),
    DbStats = "dbStats" | "dbstats": Rule::Statistics(&Rule::Listing),
    Drop = "drop": Rule::Collection(Write),
    DropDatabase = "dropDatabase": Rule::Database(Admin),
    DropIndexes = "dropIndexes" | "deleteIndexes": Rule::Collection(Write),
    EnableSharding = "enableSharding" | "enablesharding": Rule::EnableSharding,
    ListCollections = "listCollections": Rule::Listing,
    ListDatabases = "listDatabases" | "listdatabases": Rule::Login,
    ListIndexes = "listIndexes": Rule::Collection(Read),
    ListShards = "listShards" | "listshards": Rule::Cluster(Read),
    RenameCollection = "renameCollection": Rule::Rename,
    ShardCollection = "shardCollection" | "shardcollection": Rule::FullName(Admin),

    AddShardToZone = "addShardToZone": Rule::Cluster(Admin),
    BalancerCollectionStatus = "balancerCollectionStatus": Rule::Statistics(&Rule::FullName(Read)),
    BalancerStart = "balancerStart": Rule::Cluster(Admin),
    BalancerStatus = "balancerStatus": Rule::Cluster(Read),
    BalancerStop = "balancerStop": Rule::Cluster(Admin),
    ClearJumboFlag = "clearJumboFlag": Rule::FullName(Admin),
    ConfigureCollectionBalancing = "configureCollectionBalancing": Rule::FullName(Admin),
    MergeAllChunksOnShard = "mergeAllChunksOnShard": Rule::FullName(Admin),
    MergeChunks = "mergeChunks": Rule::FullName(Admin),
    MoveChunk = "moveChunk" | "movechunk": Rule::FullName(Admin),
    MoveCollection = "moveCollection": Rule::FullName(Admin),
    MoveRange = "moveRange": Rule::FullName(Admin),
    RemoveShardFromZone = "removeShardFromZone": Rule::Cluster(Admin),
    Split = "split": Rule::FullName(Admin),
    UpdateZoneKeyRange = "updateZoneKeyRange": Rule::Cluster(Admin),

    Authenticate = "authenticate": Rule::Open,
    BuildInfo = "buildInfo" | "buildinfo": Rule::Open,
    ConnectionStatus = "connectionStatus": Rule::Open,
    EndSessions = "endSessions": Rule::Login,
    GetCmdLineOpts = "getCmdLineOpts": Rule::Cluster(Read),
    GetDefaultRwConcern = "getDefaultRWConcern": Rule::Cluster(Read),
    GetLog = "getLog": Rule::Cluster(Read),
    GetParameter = "getParameter": Rule::Cluster(Read),
    Hello = "hello" | "isMaster" | "ismaster": Rule::Open,
    HostInfo = "hostInfo": Rule::Cluster(Read),
    IsDbGrid = "isdbgrid": Rule::Open,
    ListCommands = "listCommands": Rule::Login,
    Logout = "logout": Rule::Open,
    Ping = "ping": Rule::Open,
    RefreshSessions = "refreshSessions": Rule::Login,
    SaslContinue = "saslContinue": Rule::Open,
    SaslStart = "saslStart": Rule::Open,
    ServerStatus = "serverStatus": Rule::Cluster(Read),
    StartSession = "startSession": Rule::Login,
    WhatsMyUri = "whatsmyuri": Rule::Open,
}
