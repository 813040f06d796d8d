//! What a lane leaves: its record, and a signed in-toto statement with SLSA provenance.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io,
    path::Path,
};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_plan::{
    Digest, Value,
    digest::{sha256, sha256_of},
};
use troth_seal::{Envelope, PrivateKey, PublicKey, Trust};

use crate::{Problem, validate::is_clean};

pub(crate) const SCHEMA: &str = "troth/lane-evidence@1";
pub(crate) const OUTPUTS: &str = "outputs";
const RECORD: &str = "evidence.json";
const ATTESTATION: &str = "attestation.dsse.json";
const SIGNER: &str = "signer.pem";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

/// A stored format.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub schema: String,
    pub status: Status,
    pub declaration_sha256: Option<Digest>,
    pub commit: Option<String>,
    pub lane: Identity,
    pub phases: Vec<PhaseResult>,
    pub outputs: Vec<Output>,
    pub problems: Vec<Problem>,
    /// `removed`, `failed`, or `absent` where there was never a workspace.
    pub teardown: String,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "String")]
    pub finished_at: Timestamp,
    pub declaration: Value,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[schemars(rename = "LaneStatus")]
pub enum Status {
    Succeeded,
    Failed,
    Timeout,
    OutputMissing,
    Refused,
    #[default]
    Error,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub id: String,
    pub guest: String,
    pub image_sha256: Option<Digest>,
    pub engine: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PhaseResult {
    pub name: String,
    /// `exited N`, `timeout`, `capped` or `error`.
    pub result: String,
    pub exit_code: Option<i32>,
    pub duration_ms: u64,
    pub log: String,
    pub log_sha256: Digest,
    pub log_is_cut: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Output {
    pub path: String,
    pub sha256: Digest,
    pub bytes: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Verification {
    /// The files are as they were signed, with a trusted key.
    pub verified: bool,
    pub signer_trusted: bool,
    pub problems: Vec<Problem>,
    /// What the lane did. Evidence of a failed lane verifies too.
    pub status: Option<Status>,
    pub commit: Option<String>,
    pub declaration_sha256: Option<Digest>,
    /// The evidence of a second build, if one was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild_dir: Option<String>,
}

impl Evidence {
    /// The files that vouch for all the others.
    pub const SEALS: [&str; 3] = [RECORD, ATTESTATION, SIGNER];

    /// What a folder claims. Only [`verify`] says whether to believe it.
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()
    }

    /// How a second build of the same declaration came out otherwise.
    pub fn differences(&self, second: &Self) -> Vec<Problem> {
        if second.status != self.status {
            let cause: String = second
                .problems
                .iter()
                .take(1)
                .map(|problem| format!(": {}", problem.message))
                .collect();
            return vec![Problem::new(
                "rebuild",
                format!("its status is `{}`, and was `{}`{cause}", second.status, self.status),
            )];
        }
        let [was, is] = [self, second].map(|each| {
            BTreeMap::from_iter(each.outputs.iter().map(|output| (&output.path, &output.sha256)))
        });
        let difference = |path: &&String| match (was.get(path), is.get(path)) {
            (Some(was), Some(is)) => {
                (was != is).then(|| format!("`{path}` has the digest {is}, and had {was}"))
            }
            (Some(_), None) => Some(format!("`{path}` was not made again")),
            (None, _) => Some(format!("`{path}` was not made the first time")),
        };
        let paths = was.keys().chain(is.keys().filter(|path| !was.contains_key(*path)));
        paths.filter_map(difference).map(|message| Problem::new("rebuild", message)).collect()
    }

    pub(crate) fn write(&self, folder: &Path, key: &PrivateKey) -> io::Result<()> {
        let record = format!("{:#}\n", json!(self));
        let envelope =
            key.seal(PAYLOAD_TYPE, self.statement(&sha256(&record)).to_string().as_bytes());
        fs::write(folder.join(RECORD), record)?;
        fs::write(folder.join(SIGNER), key.public().to_pem())?;
        fs::write(folder.join(ATTESTATION), format!("{}\n", json!(envelope)))
    }

    fn statement(&self, record_digest: &str) -> Value {
        let file =
            |name: &str, digest: &str| json!({ "name": name, "digest": { "sha256": digest } });
        let subjects: Vec<_> = self
            .outputs
            .iter()
            .map(|output| file(&output.path, &output.sha256))
            .chain([file(RECORD, record_digest)])
            .collect();
        let dependencies = [
            self.commit
                .as_ref()
                .map(|commit| json!({ "name": "source", "digest": { "gitCommit": commit } })),
            self.declaration_sha256.as_ref().map(|digest| file("declaration", digest)),
            self.lane.image_sha256.as_ref().map(|digest| file("image", digest)),
        ];
        json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": subjects,
            "predicateType": "https://slsa.dev/provenance/v1",
            "predicate": {
                "buildDefinition": {
                    "buildType": "urn:troth:lane:1",
                    "externalParameters": troth_plan::value::into_map(self.declaration.clone()),
                    "internalParameters": { "guest": self.lane.guest },
                    "resolvedDependencies": dependencies.into_iter().flatten().collect::<Vec<_>>(),
                },
                "runDetails": {
                    "builder": { "id": format!("urn:troth:guest:{}", self.lane.guest), "version": { "troth": self.lane.engine } },
                    "metadata": { "invocationId": self.lane.id, "startedOn": self.started_at, "finishedOn": self.finished_at },
                    // SLSA has no field for a status.
                    "byproducts": [{ "name": RECORD, "digest": { "sha256": record_digest }, "annotations": { "status": self.status } }],
                },
            },
        })
    }
}

/// `named` is a key that the person gave, and `own` this machine's.
pub fn verify(folder: &Path, named: Option<&PublicKey>, own: Option<&PublicKey>) -> Verification {
    let read = |name| fs::read(folder.join(name)).unwrap_or_default();
    let envelope = serde_json::from_slice::<Envelope>(&read(ATTESTATION))
        .ok()
        .filter(|envelope| envelope.payload_type == PAYLOAD_TYPE);
    let enclosed = PublicKey::from_pem(&String::from_utf8_lossy(&read(SIGNER))).ok();
    let trust = envelope
        .as_ref()
        .map_or(Trust::Broken, |envelope| Trust::of(envelope, named, own, enclosed.as_ref()));
    let statement: Value = envelope
        .and_then(|envelope| serde_json::from_slice(&envelope.payload()?).ok())
        .unwrap_or_default();
    let record = read(RECORD);
    let is_signed = statement
        .pointer("/predicate/runDetails/byproducts/0/digest/sha256")
        .is_some_and(|digest| *digest == sha256(&record).as_str());
    let evidence = serde_json::from_slice::<Evidence>(&record)
        .ok()
        .filter(|_| is_signed && trust != Trust::Broken);
    let problems = match &evidence {
        None if trust == Trust::Broken => vec![Problem::new(
            "signature",
            format!("`{ATTESTATION}` is missing, has been altered, or was signed with another key"),
        )],
        None => vec![Problem::new("digest", format!("`{RECORD}` is not the one that was signed"))],
        Some(evidence) => {
            let logs = evidence.phases.iter().map(|phase| (phase.log.clone(), &phase.log_sha256));
            let files = logs.chain(
                evidence
                    .outputs
                    .iter()
                    .map(|output| (format!("{OUTPUTS}/{}", output.path), &output.sha256)),
            );
            let altered = files.filter(|(name, digest)| {
                !is_clean(name)
                    || File::open(folder.join(name)).and_then(sha256_of).ok().as_ref()
                        != Some(digest)
            });
            let altered =
                altered.map(|(name, _)| format!("`{name}` is missing, or has been altered"));
            let added = strays(&folder.join(OUTPUTS), evidence)
                .into_iter()
                .map(|name| format!("`{OUTPUTS}/{name}` was not made by the lane"));
            altered.chain(added).map(|message| Problem::new("digest", message)).collect()
        }
    };
    let (status, commit, declaration_sha256) = evidence.map_or((None, None, None), |each| {
        (Some(each.status), each.commit, each.declaration_sha256)
    });
    let signer_trusted = trust == Trust::Trusted;
    Verification {
        verified: signer_trusted && problems.is_empty(),
        signer_trusted,
        problems,
        status,
        commit,
        declaration_sha256,
        rebuild_dir: None,
    }
}

/// The files among the outputs that the evidence does not name.
fn strays(outputs: &Path, evidence: &Evidence) -> Vec<String> {
    let named: HashSet<_> =
        evidence.outputs.iter().map(|output| outputs.join(&output.path)).collect();
    let files = walkdir::WalkDir::new(outputs)
        .into_iter()
        .flatten()
        .filter(|entry| !entry.file_type().is_dir());
    let strays = files.filter(|file| !named.contains(file.path()));
    strays
        .filter_map(|file| Some(file.path().strip_prefix(outputs).ok()?.display().to_string()))
        .collect()
}
