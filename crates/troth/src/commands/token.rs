//! `troth token`

use std::time::Duration;

use serde_json::json;
use troth_engine::{Result, tokens};
use troth_machine::Principal;

use super::acting_engine;
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Token {
    /// Print a new token with which a person uses the console, the API and MCP over HTTP
    Create {
        /// The name that answers are recorded under, and that roles know
        user: String,
        /// How long it lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "90d", value_parser = troth_plan::duration::parse)]
        lifetime: Duration,
        /// Open only /mcp, for a token that an agent's editor keeps
        #[arg(long)]
        mcp_only: bool,
    },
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
            Self::Create { user, lifetime, mcp_only } => hand_out(
                console,
                tokens::create_for_user(engine.ledger(), &user, lifetime, mcp_only)?,
                "it is not shown again",
            )?,
            Self::Issue { agent, capabilities, lifetime } => hand_out(
                console,
                tokens::issue(engine.ledger(), &agent, capabilities, lifetime)?,
                "pass it as TROTH_TOKEN",
            )?,
            Self::List => {
                let tokens = tokens::list(engine.ledger())?;
                let rows = tokens.iter().map(|token| {
                    let until = if token.revoked {
                        "revoked".to_owned()
                    } else {
                        render::time(token.expires_at)
                    };
                    let opens = match &token.principal {
                        Principal::Agent(_) => token.capabilities.join(", "),
                        Principal::User(_) if token.mcp_only => "MCP over HTTP".to_owned(),
                        Principal::User(_) => "the console, the API and MCP over HTTP".to_owned(),
                    };
                    [token.id.clone(), token.principal.name().to_owned(), until, opens]
                });
                console.answer(&json!({ "tokens": tokens }), |_| {
                    render::table(["ID", "HOLDER", "UNTIL", "OPENS"], rows)
                })?;
            }
            Self::Revoke { id } => console
                .answer(&tokens::revoke(engine.ledger(), &id)?, |token| {
                    format!("revoked {}", token.id)
                })?,
        }
        Ok(Exit::Success)
    }
}

fn hand_out(console: Console, (text, token): (String, tokens::Token), advice: &str) -> Result<()> {
    console.note(&format!(
        "token {} lasts until {}; {advice}",
        token.id,
        render::time(token.expires_at)
    ));
    console
        .answer(&json!({ "token": text, "id": token.id, "expires_at": token.expires_at }), |_| {
            text.clone()
        })
}
