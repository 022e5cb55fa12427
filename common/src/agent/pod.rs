//! The layout of a database pod.
//!
//! The init container runs [`IMAGE_BINARY`]` install `[`BINARY`] from the product image. The database
//! container runs [`BINARY`]` run`, with PostgreSQL's binaries on its `PATH`. Any uid will do, and the
//! root file system may be read-only. The agent needs a termination grace period of a minute.

pub const CONTAINER: &str = "postgres";
pub const INIT_CONTAINER: &str = "pgkeel-init";

/// The agent in the product image.
pub const IMAGE_BINARY: &str = "/pgkeel-agent";
/// An `emptyDir` that both containers mount.
pub const BINARY_DIR: &str = "/pgkeel";
pub const BINARY: &str = "/pgkeel/pgkeel-agent";
/// The PVC. PGDATA is the directory in it that is named after the major.
pub const DATA_DIR: &str = "/pgdata";
/// An `emptyDir` for PostgreSQL's socket and the files that the agent renders. It outlives a container's
/// restart, and can be written when the PVC is full.
pub const RUN_DIR: &str = "/var/run/postgresql";
/// The PVC of a repository that is a volume.
pub const REPOSITORY_DIR: &str = "/pgrepository";
/// The PVC to restore from, unless it is that same one.
pub const RESTORE_DIR: &str = "/pgrestore";

/// The template's termination grace period.
pub const GRACE_SECONDS: u32 = 60;
/// What the operator gives a primary that it replaces, which serves on until its checkpoints are short.
pub const PRIMARY_GRACE_SECONDS: u32 = 900;

pub const POSTGRES_PORT: u16 = 5432;
/// Plain HTTP, for the kubelet.
pub const PROBE_PORT: u16 = 8008;
/// Mutual TLS, for the other agents.
pub const PEER_PORT: u16 = 8009;
/// Fails only when the agent hangs. A hung agent ignores signals, so give this probe a short grace period.
pub const LIVENESS_PATH: &str = "/livez";
/// Passes on a primary that answers, and on a standby that streams.
pub const READINESS_PATH: &str = "/readyz";

/// Set by the StatefulSet controller. The primary Service selects by it.
pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";

/// The agent's environment. All but the cluster's name come from the downward API. For `psql`, the
/// container also sets `PGHOST` to [`RUN_DIR`] and `PGUSER` to the superuser.
pub mod env {
    pub const CLUSTER: &str = "PGKEEL_CLUSTER";
    pub const NAMESPACE: &str = "PGKEEL_NAMESPACE";
    pub const POD: &str = "PGKEEL_POD";
    pub const NODE: &str = "PGKEEL_NODE";
}
