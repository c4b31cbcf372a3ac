//! Errors as MongoDB clients see them.

use std::borrow::Cow;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// A BSON document whose fields go into the reply beside the code, such as `keyValue` or `errInfo`.
    pub details: Option<Box<[u8]>>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        Error { code, message: message.into(), details: None }
    }

    pub fn with_details(self, details: bson::RawDocumentBuf) -> Error {
        Error { details: Some(details.into_bytes().into()), ..self }
    }

    /// Refuses something that MongoDB has and Ballast has not.
    pub fn unsupported(what: impl Display) -> Error {
        Error::new(Code::NOT_IMPLEMENTED, format!("{what} is not supported"))
    }
}

pub(crate) fn bad_value(message: impl Into<String>) -> Error {
    Error::new(Code::BAD_VALUE, message)
}

/// One of MongoDB's error codes. Drivers act on some, such as those that they retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code(pub i32);

macro_rules! codes {
    ($($constant:ident = $number:literal $name:literal,)*) => {
        impl Code {
            $(pub const $constant: Code = Code($number);)*

            /// The `codeName` of a reply. MongoDB calls a code without a name a location.
            pub fn name(self) -> Cow<'static, str> {
                match self.0 {
                    $($number => $name.into(),)*
                    number => format!("Location{number}").into(),
                }
            }
        }
    };
}

codes! {
    INTERNAL_ERROR = 1 "InternalError",
    BAD_VALUE = 2 "BadValue",
    NO_SUCH_KEY = 4 "NoSuchKey",
    GRAPH_CONTAINS_CYCLE = 5 "GraphContainsCycle",
    HOST_UNREACHABLE = 6 "HostUnreachable",
    UNKNOWN_ERROR = 8 "UnknownError",
    FAILED_TO_PARSE = 9 "FailedToParse",
    UNSUPPORTED_FORMAT = 12 "UnsupportedFormat",
    UNAUTHORIZED = 13 "Unauthorized",
    TYPE_MISMATCH = 14 "TypeMismatch",
    OVERFLOW = 15 "Overflow",
    INVALID_LENGTH = 16 "InvalidLength",
    PROTOCOL_ERROR = 17 "ProtocolError",
    AUTHENTICATION_FAILED = 18 "AuthenticationFailed",
    ILLEGAL_OPERATION = 20 "IllegalOperation",
    INVALID_BSON = 22 "InvalidBSON",
    ALREADY_INITIALIZED = 23 "AlreadyInitialized",
    LOCK_TIMEOUT = 24 "LockTimeout",
    NAMESPACE_NOT_FOUND = 26 "NamespaceNotFound",
    INDEX_NOT_FOUND = 27 "IndexNotFound",
    PATH_NOT_VIABLE = 28 "PathNotViable",
    CANNOT_BACKFILL_ARRAY = 34 "CannotBackfillArray",
    CONFLICTING_UPDATE_OPERATORS = 40 "ConflictingUpdateOperators",
    CURSOR_NOT_FOUND = 43 "CursorNotFound",
    LOCK_BUSY = 46 "LockBusy",
    NAMESPACE_EXISTS = 48 "NamespaceExists",
    MAX_TIME_MS_EXPIRED = 50 "MaxTimeMSExpired",
    DOLLAR_PREFIXED_FIELD_NAME = 52 "DollarPrefixedFieldName",
    INVALID_ID_FIELD = 53 "InvalidIdField",
    NOT_SINGLE_VALUE_FIELD = 54 "NotSingleValueField",
    INVALID_DB_REF = 55 "InvalidDBRef",
    EMPTY_FIELD_NAME = 56 "EmptyFieldName",
    DOTTED_FIELD_NAME = 57 "DottedFieldName",
    COMMAND_NOT_FOUND = 59 "CommandNotFound",
    SHARD_KEY_NOT_FOUND = 61 "ShardKeyNotFound",
    WRITE_CONCERN_FAILED = 64 "WriteConcernFailed",
    IMMUTABLE_FIELD = 66 "ImmutableField",
    CANNOT_CREATE_INDEX = 67 "CannotCreateIndex",
    INDEX_ALREADY_EXISTS = 68 "IndexAlreadyExists",
    SHARD_NOT_FOUND = 70 "ShardNotFound",
    INVALID_OPTIONS = 72 "InvalidOptions",
    INVALID_NAMESPACE = 73 "InvalidNamespace",
    UNKNOWN_REPL_WRITE_CONCERN = 79 "UnknownReplWriteConcern",
    INDEX_OPTIONS_CONFLICT = 85 "IndexOptionsConflict",
    INDEX_KEY_SPECS_CONFLICT = 86 "IndexKeySpecsConflict",
    CANNOT_SPLIT = 87 "CannotSplit",
    NETWORK_TIMEOUT = 89 "NetworkTimeout",
    SHUTDOWN_IN_PROGRESS = 91 "ShutdownInProgress",
    OPERATION_FAILED = 96 "OperationFailed",
    UNSATISFIABLE_WRITE_CONCERN = 100 "UnsatisfiableWriteConcern",
    NOT_EXACT_VALUE_FIELD = 111 "NotExactValueField",
    WRITE_CONFLICT = 112 "WriteConflict",
    COMMAND_NOT_SUPPORTED = 115 "CommandNotSupported",
    CONFLICTING_OPERATION_IN_PROGRESS = 117 "ConflictingOperationInProgress",
    NAMESPACE_NOT_SHARDED = 118 "NamespaceNotSharded",
    DOCUMENT_VALIDATION_FAILURE = 121 "DocumentValidationFailure",
    COMMAND_FAILED = 125 "CommandFailed",
    FAILED_TO_SATISFY_READ_PREFERENCE = 133 "FailedToSatisfyReadPreference",
    CURSOR_IN_USE = 143 "CursorInUse",
    EXCEEDED_MEMORY_LIMIT = 146 "ExceededMemoryLimit",
    DURATION_OVERFLOW = 159 "DurationOverflow",
    MAX_STALENESS_OUT_OF_RANGE = 160 "MaxStalenessOutOfRange",
    ZONE_STILL_IN_USE = 163 "ZoneStillInUse",
    VIEW_DEPTH_LIMIT_EXCEEDED = 165 "ViewDepthLimitExceeded",
    COMMAND_NOT_SUPPORTED_ON_VIEW = 166 "CommandNotSupportedOnView",
    OPTION_NOT_SUPPORTED_ON_VIEW = 167 "OptionNotSupportedOnView",
    INVALID_PIPELINE_OPERATOR = 168 "InvalidPipelineOperator",
    CANNOT_INDEX_PARALLEL_ARRAYS = 171 "CannotIndexParallelArrays",
    QUERY_PLAN_KILLED = 175 "QueryPlanKilled",
    ZONE_NOT_FOUND = 177 "ZoneNotFound",
    RANGE_OVERLAP_CONFLICT = 178 "RangeOverlapConflict",
    AMBIGUOUS_INDEX_KEY_PATTERN = 181 "AmbiguousIndexKeyPattern",
    PRIMARY_STEPPED_DOWN = 189 "PrimarySteppedDown",
    INVALID_INDEX_SPECIFICATION_OPTION = 197 "InvalidIndexSpecificationOption",
    CLUSTER_TIME_FAILS_RATE_LIMITER = 205 "ClusterTimeFailsRateLimiter",
    INCOMPLETE_TRANSACTION_HISTORY = 217 "IncompleteTransactionHistory",
    QUERY_FEATURE_NOT_ALLOWED = 224 "QueryFeatureNotAllowed",
    TRANSACTION_TOO_OLD = 225 "TransactionTooOld",
    MAX_SUB_PIPELINE_DEPTH_EXCEEDED = 232 "MaxSubPipelineDepthExceeded",
    CURSOR_KILLED = 237 "CursorKilled",
    NOT_IMPLEMENTED = 238 "NotImplemented",
    CONVERSION_FAILURE = 241 "ConversionFailure",
    NO_SUCH_TRANSACTION = 251 "NoSuchTransaction",
    INVALID_RESUME_TOKEN = 260 "InvalidResumeToken",
    TOO_MANY_LOGICAL_SESSIONS = 261 "TooManyLogicalSessions",
    EXCEEDED_TIME_LIMIT = 262 "ExceededTimeLimit",
    INDEX_BUILD_ABORTED = 276 "IndexBuildAborted",
    UNSATISFIABLE_COMMIT_QUORUM = 278 "UnsatisfiableCommitQuorum",
    CHANGE_STREAM_FATAL_ERROR = 280 "ChangeStreamFatalError",
    CHANGE_STREAM_HISTORY_LOST = 286 "ChangeStreamHistoryLost",
    NO_QUERY_EXECUTION_PLANS = 291 "NoQueryExecutionPlans",
    QUERY_EXCEEDED_MEMORY_LIMIT_NO_DISK_USE_ALLOWED = 292 "QueryExceededMemoryLimitNoDiskUseAllowed",
    API_VERSION_ERROR = 322 "APIVersionError",
    API_STRICT_ERROR = 323 "APIStrictError",
    MECHANISM_UNAVAILABLE = 334 "MechanismUnavailable",
    UNSUPPORTED_OP_QUERY_COMMAND = 352 "UnsupportedOpQueryCommand",
    CANNOT_CONVERT_INDEX_TO_UNIQUE = 359 "CannotConvertIndexToUnique",
    COLLECTION_UUID_MISMATCH = 361 "CollectionUUIDMismatch",
    CANNOT_DROP_SHARD_KEY_INDEX = 370 "CannotDropShardKeyIndex",
    NOT_WRITABLE_PRIMARY = 10107 "NotWritablePrimary",
    BSON_OBJECT_TOO_LARGE = 10334 "BSONObjectTooLarge",
    DUPLICATE_KEY = 11000 "DuplicateKey",
    INTERRUPTED_AT_SHUTDOWN = 11600 "InterruptedAtShutdown",
    INTERRUPTED = 11601 "Interrupted",
    INTERRUPTED_DUE_TO_REPL_STATE_CHANGE = 11602 "InterruptedDueToReplStateChange",
    MERGE_STAGE_NO_MATCHING_DOCUMENT = 13113 "MergeStageNoMatchingDocument",
    DATABASE_DIFFER_CASE = 13297 "DatabaseDifferCase",
    STALE_CONFIG = 13388 "StaleConfig",
    OUT_OF_DISK_SPACE = 14031 "OutOfDiskSpace",
    KEY_TOO_LONG = 17280 "KeyTooLong",
    IDL_FAILED_TO_PARSE = 40414 "IDLFailedToParse",
    IDL_UNKNOWN_FIELD = 40415 "IDLUnknownField",
}
