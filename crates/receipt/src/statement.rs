//! The in-toto statement. Its JSON keys are a promise.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_machine::{Status, Witness};
use troth_plan::{Digest, RunId, Value, digest::sha256};
use troth_seal::{Envelope, PrivateKey};

pub(crate) const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "urn:troth:receipt:v1";

/// It holds nothing that an agent or a stranger wrote, and no value of the run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub tree: String,
    pub run: RunId,
    pub status: Status,
    #[schemars(with = "String")]
    pub finished_at: Timestamp,
    pub workflow: Workflow,
    /// Of each policy, with its roles, that ruled on a call.
    pub policies: Vec<Digest>,
    pub facts: Vec<Fact>,
    pub sandboxes: Vec<Sandbox>,
    /// The commands and agents that ran with none.
    pub unsandboxed: Vec<String>,
    pub refused: Vec<Refusal>,
    pub cost_usd: Option<f64>,
    pub audit: Audit,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ReceiptWorkflow")]
pub struct Workflow {
    pub name: String,
    /// Of the files that the run pinned.
    pub digest: Digest,
    /// Of what they say, which is the same for a child as for that workflow by itself.
    pub fingerprint: Digest,
    /// Those of other versions, under which the runs that it retries did a part of the work.
    pub earlier: Vec<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fact {
    pub name: String,
    pub step: String,
    #[serde(flatten)]
    pub by: Witness,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sandbox {
    pub name: String,
    pub network: Vec<String>,
    pub protect: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RefusedCalls")]
pub struct Refusal {
    pub step: String,
    pub capability: String,
    pub times: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ReceiptAudit")]
pub struct Audit {
    pub verdict: String,
    pub not_covered: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Signed {
    pub receipt: Receipt,
    #[schemars(with = "Value")]
    pub envelope: Envelope,
    pub markdown: String,
}

impl Receipt {
    pub fn sign(self, key: &PrivateKey) -> Signed {
        let envelope = key.seal(PAYLOAD_TYPE, self.statement().to_string().as_bytes());
        Signed { markdown: crate::markdown::write(&self, &envelope), receipt: self, envelope }
    }

    /// cosign knows only SHA-256, so the subject also has that of what `git rev-parse` prints.
    fn statement(&self) -> Value {
        let digest = json!({ "gitTree": self.tree, "sha256": sha256(format!("{}\n", self.tree)) });
        json!({ "_type": STATEMENT_TYPE, "subject": [{ "name": "tree", "digest": digest }], "predicateType": PREDICATE_TYPE, "predicate": self })
    }

    pub(crate) fn read(payload: &[u8]) -> Option<Self> {
        let mut statement: Value = serde_json::from_slice(payload).ok()?;
        let is_ours = statement.get("predicateType")? == PREDICATE_TYPE;
        serde_json::from_value(statement.get_mut("predicate").filter(|_| is_ours)?.take()).ok()
    }
}
