//! Tokens for callers outside a run. Only a token's digest is stored.

use std::time::Duration;

use jiff::Timestamp;
use troth_analysis::current_project;
pub use troth_gate::Token;
use troth_load::Snapshot;
use troth_machine::Principal;
use troth_plan::{digest, suggest};
use troth_runtime::{path_text, random_id, stored::Stored};

use crate::{Error, Ledger, Result};

/// Gives the token's text, which cannot be had again, and what it allows.
pub fn issue(
    ledger: &Ledger,
    agent: &str,
    capabilities: Vec<String>,
    lifetime: Duration,
) -> Result<(String, Token)> {
    let root = current_project()?;
    let project = troth_load::project(&mut Snapshot::live(&root))?.definition.project;
    if let Some(name) = capabilities.iter().find(|name| !project.capabilities.contains_key(*name)) {
        return Err(Error::Usage(format!(
            "there is no capability `{name}` ({})",
            suggest::instead(name, project.capabilities.keys())
        )));
    }
    mint(ledger, Principal::Agent(agent.to_owned()), lifetime, |token| Token {
        capabilities,
        project: path_text(&root),
        ..token
    })
}

/// A token with which a person uses `troth serve`.
pub fn create_for_user(
    ledger: &Ledger,
    user: &str,
    lifetime: Duration,
    mcp_only: bool,
) -> Result<(String, Token)> {
    if user.trim().is_empty() {
        return Err(Error::Usage("a token needs the name of a user".to_owned()));
    }
    mint(ledger, Principal::User(user.to_owned()), lifetime, |token| Token { mcp_only, ..token })
}

/// `None` for text that is no token, and for a token that has ended.
pub fn live(ledger: &Ledger, text: &str) -> Result<Option<Token>> {
    let stored = Stored::<Token>::find(ledger, &digest::sha256(text))?;
    Ok(stored.map(|stored| stored.value).filter(|token| token.is_live(Timestamp::now())))
}

fn mint(
    ledger: &Ledger,
    principal: Principal,
    lifetime: Duration,
    grant: impl FnOnce(Token) -> Token,
) -> Result<(String, Token)> {
    let text = format!("troth_{}", random_id(52)?);
    let token = grant(Token {
        id: id_of(&text),
        principal,
        capabilities: Vec::new(),
        project: String::new(),
        expires_at: troth_machine::after(Timestamp::now(), lifetime),
        revoked: false,
        mcp_only: false,
    });
    Stored::new(digest::sha256(&text).to_string(), token.clone()).save(ledger)?;
    Ok((text, token))
}

pub fn list(ledger: &Ledger) -> Result<Vec<Token>> {
    Ok(Stored::<Token>::all(ledger, None)?.into_iter().map(|stored| stored.value).collect())
}

/// Also closes the handles that the token's calls were given.
pub fn revoke(ledger: &Ledger, id: &str) -> Result<Token> {
    let mut stored = Stored::<Token>::all(ledger, Some(id))?
        .pop()
        .ok_or_else(|| Error::not_found("token", id))?;
    stored.value.revoked = true;
    stored.save(ledger)?;
    Ok(stored.value)
}

/// Who shows this text, and the id to record. Text that is no token gets an id that none has.
pub(crate) fn bearer(ledger: &Ledger, text: &str) -> Result<(Principal, String)> {
    Ok(match Stored::<Token>::find(ledger, &digest::sha256(text))? {
        Some(stored) => (stored.value.principal, stored.value.id),
        None => (Principal::Agent("unknown".to_owned()), "unknown".to_owned()),
    })
}

fn id_of(text: &str) -> String {
    format!("t-{}", digest::short(&digest::sha256(text)))
}
