//! Ed25519 signatures in DSSE envelopes, for lane evidence and audit bundles.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use ed25519_dalek::{
    Signer, SigningKey, VerifyingKey,
    pkcs8::{DecodePublicKey, EncodePublicKey, spki::der::pem::LineEnding},
};
use serde::{Deserialize, Serialize};

pub struct PrivateKey(SigningKey);

#[derive(Clone, PartialEq)]
pub struct PublicKey(VerifyingKey);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Signature {
    /// A hint, which proves nothing.
    #[serde(default)]
    keyid: String,
    sig: String,
}

impl PrivateKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    pub fn seal(&self, payload_type: &str, payload: &[u8]) -> Envelope {
        let sig = STANDARD.encode(self.0.sign(&signed_bytes(payload_type, payload)).to_bytes());
        let signatures = vec![Signature { keyid: self.public().id(), sig }];
        Envelope {
            payload_type: payload_type.to_owned(),
            payload: STANDARD.encode(payload),
            signatures,
        }
    }
}

impl PublicKey {
    pub fn from_pem(text: &str) -> Result<Self, String> {
        VerifyingKey::from_public_key_pem(text.trim())
            .map(Self)
            .map_err(|error| format!("it is not an Ed25519 public key in PEM form ({error})"))
    }

    pub fn to_pem(&self) -> String {
        // A key of 32 bytes always has an encoding.
        self.0.to_public_key_pem(LineEnding::LF).unwrap_or_default()
    }

    pub fn id(&self) -> String {
        troth_plan::digest::sha256(self.0.as_bytes()).to_string()
    }
}

impl Envelope {
    /// Nobody has vouched for this until [`Envelope::is_signed_by`] says so.
    pub fn payload(&self) -> Option<Vec<u8>> {
        decode(&self.payload)
    }

    /// Nothing signs the hints, so they may have been altered by themselves.
    pub fn names_only(&self, key: &PublicKey) -> bool {
        self.signatures.iter().all(|each| each.keyid == key.id())
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let Some(payload) = self.payload() else { return false };
        let message = signed_bytes(&self.payload_type, &payload);
        let mut signatures = self
            .signatures
            .iter()
            .filter_map(|each| ed25519_dalek::Signature::from_slice(&decode(&each.sig)?).ok());
        signatures.any(|signature| key.0.verify_strict(&message, &signature).is_ok())
    }
}

/// Whose signature an envelope has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    /// It matches only the key that came with it, which anyone could have replaced.
    Unknown,
    Broken,
}

impl Trust {
    /// `given` is a key that the person named, and rules out the others.
    pub fn of(
        envelope: &Envelope,
        given: Option<&PublicKey>,
        own: Option<&PublicKey>,
        enclosed: Option<&PublicKey>,
    ) -> Self {
        if given.or(own).is_some_and(|key| envelope.is_signed_by(key)) {
            Self::Trusted
        } else if given.is_none() && enclosed.is_some_and(|key| envelope.is_signed_by(key)) {
            Self::Unknown
        } else {
            Self::Broken
        }
    }
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).as_bytes(), payload]
        .concat()
}

/// DSSE allows both alphabets.
fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(text.trim_end_matches('=').replace('-', "+").replace('_', "/")).ok()
}
