//! `troth token`

use std::time::Duration;

use serde_json::json;
use troth_engine::Result;

use super::acting_engine;
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Token {
    /// Print a new token for an agent that works outside any run
    Issue {
        /// The name that policy and roles know the agent by
        agent: String,
        /// The capabilities that it may ask for
        #[arg(required = true)]
        capabilities: Vec<String>,
        /// How long it lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = troth_plan::duration::parse)]
        lifetime: Duration,
    },
    /// List the tokens that have been issued
    List,
    /// End a token, and close its handles
    Revoke { id: String },
}

impl Token {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let engine = acting_engine()?;
        match self {
            Self::Issue { agent, capabilities, lifetime } => {
                let (text, token) = engine.issue_token(&agent, capabilities, lifetime)?;
                console.note(&format!(
                    "token {} lasts until {}; pass it as TROTH_TOKEN",
                    token.id,
                    render::time(token.expires_at)
                ));
                console.answer(
                    &json!({ "token": text, "id": token.id, "expires_at": token.expires_at }),
                    |_| text.clone(),
                );
            }
            Self::List => {
                let tokens = engine.tokens()?;
                let rows = tokens.iter().map(|token| {
                    let until = if token.revoked {
                        "revoked".to_owned()
                    } else {
                        render::time(token.expires_at)
                    };
                    [
                        token.id.clone(),
                        token.principal.name().to_owned(),
                        until,
                        token.capabilities.join(", "),
                    ]
                });
                console.answer(&json!({ "tokens": tokens }), |_| {
                    render::table(["ID", "AGENT", "UNTIL", "CAPABILITIES"], rows)
                });
            }
            Self::Revoke { id } => {
                console.answer(&engine.revoke_token(&id)?, |token| format!("revoked {}", token.id))
            }
        }
        Ok(Exit::Success)
    }
}
