//! What a token that leaves the process allows. The token is random text; only its digest is kept.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_machine::Principal;
use troth_plan::suggest;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub principal: Principal,
    pub capabilities: Vec<String>,
    /// The folder of the project whose capabilities those are.
    pub project: String,
    pub expires_at: Timestamp,
    pub revoked: bool,
    /// A user's token that is kept in an editor, and so must not answer questions.
    #[serde(default)]
    pub mcp_only: bool,
}

impl Token {
    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.revoked && now < self.expires_at
    }

    /// Why the token does not allow this call, or the expansion of its result.
    pub fn refusal(&self, project: &str, capability: &str, now: Timestamp) -> Option<String> {
        let id = &self.id;
        if self.revoked {
            Some(format!("token `{id}` has been revoked"))
        } else if now >= self.expires_at {
            Some(format!("token `{id}` expired at {:.0}", self.expires_at))
        } else if project != self.project {
            Some(format!("token `{id}` belongs to another project"))
        } else {
            let is_covered = self.capabilities.iter().any(|each| each == capability);
            (!is_covered)
                .then(|| format!("token `{id}` reaches only {}", suggest::list(&self.capabilities)))
        }
    }
}
