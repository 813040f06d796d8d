//! The model that every other crate shares. Nothing here does I/O.

pub mod digest;
pub mod duration;
pub mod expr;
mod facts;
mod finding;
pub mod id;
pub mod json;
pub mod limits;
mod outline;
pub mod own_tools;
mod prices;
mod project;
mod sandbox;
mod source;
mod step;
pub mod suggest;
mod trigger;
pub mod trust;
mod types;
pub mod uses;
pub mod value;
mod workflow;

pub use self::{
    expr::{Expr, ExprKind},
    finding::{Finding, Fix, Rule, Severity},
    id::{Digest, EffectId, QuestionId, RunId},
    outline::are_alike,
    prices::{Price, Prices, Tokens},
    project::*,
    sandbox::{HostRule, Sandbox},
    source::{FileId, Language, Named, SourceFile, Sources, Span},
    step::*,
    trigger::{Feed, Scheme, Trigger},
    types::{Declaration, Declarations, Mismatch, Type, bind_arguments},
    value::{Map, Value},
    workflow::*,
};
