//! The chain of receipts. Each call that ends gets a hash over its row and the hash before it.

use super::{FAMILY, Store, spending};
use crate::protocol::{Audit, Purse, Receipt, Result, text};
use hmac::{Hmac, KeyInit, Mac};
use rusqlite::{Connection, OptionalExtension, Row, params};

const KEY_VARIABLE: &str = "MUSTER_RECEIPT_KEY";

/// Every column that a sum reads. Changing this would break the chains that users hold.
const BODY: &str = "json_object('call', id, 'task', task, 'rootTask', tree, 'loop', loop, 'idle', is_idle, 'model', model, \
    'startedMs', started_ms, 'endedMs', ended_ms, 'outcome', outcome, 'reservedNanoUsd', reserved, \
    'reservedInputTokens', reserved_input, 'reservedOutputTokens', reserved_output, 'inputTokens', input, 'outputTokens', output, \
    'cacheReadTokens', cache_read, 'cacheWriteTokens', cache_write, 'nanoUsd', cost, 'billed', is_billed)";

/// In the transaction that ends the call. Nothing signs a row later, so a forged one never gets a receipt.
pub(super) fn issue(store: &Connection, call: i64) -> Result<()> {
    let sql = "SELECT receipt, hash FROM calls WHERE receipt NOT NULL ORDER BY receipt DESC LIMIT 1";
    let last: Option<(i64, Option<String>)> =
        store.prepare_cached(sql)?.query_row([], |row| row.try_into()).optional()?;
    let (number, previous) = last.unwrap_or_default();
    let sql = format!("SELECT {BODY} FROM calls WHERE id = ?");
    let body: String = store.prepare_cached(&sql)?.query_row([call], |row| row.get(0))?;
    let hash = link(&previous.unwrap_or_default(), &body);
    let row = params![number + 1, hash, key().map(|key| sign(&key, &hash)).transpose()?, call];
    Ok(store.prepare_cached("UPDATE calls SET receipt = ?, hash = ?, mac = ? WHERE id = ?")?.execute(row).map(drop)?)
}

fn key() -> Option<String> {
    std::env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty())
}

fn link(previous: &str, body: &str) -> String {
    text::digest(format!("{previous}{body}"))
}

fn sign(key: &str, hash: &str) -> Result<String> {
    Ok(hex::encode(Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes())?.chain_update(hash).finalize().into_bytes()))
}

impl Store {
    /// The latest, oldest first.
    pub fn receipts(&self, purse: Option<Purse>, only_reserved: bool, limit: usize) -> Result<Vec<Receipt>> {
        let (filter, bound) = purse.map_or(Ok(("true", 0)), spending::filter)?;
        let held =
            if only_reserved { "outcome != 'refused' AND (outcome != 'answered' OR input IS NULL)" } else { "true" };
        let sql = format!(
            "{FAMILY} SELECT {BODY}, receipt, hash, mac FROM calls WHERE {filter} AND {held} ORDER BY id DESC LIMIT ?2"
        );
        let mut all = self.query(&sql, [bound, i64::try_from(limit).unwrap_or(i64::MAX)], read)?;
        all.sort_by_key(|receipt| receipt.number.unwrap_or(i64::MAX));
        Ok(all)
    }

    /// With a key, every receipt from `signed_from` on must be signed, or a forger would only have to drop the signatures.
    pub fn audit(&self, signed_from: i64, mut noted_head: Option<&str>) -> Result<Audit> {
        let (store, key) = (self.connection(), key());
        let mut audit = Audit { signed: key.as_ref().map(|_| 0), ..Audit::default() };
        let sql = format!("SELECT {BODY}, receipt, hash, mac FROM calls WHERE receipt NOT NULL ORDER BY receipt");
        for receipt in store.prepare(&sql)?.query_map([], read)? {
            let (receipt, number) = (receipt?, audit.receipts + 1);
            let hash = link(audit.head.as_deref().unwrap_or_default(), &receipt.body);
            let mac = key.as_ref().filter(|_| number >= signed_from).map(|key| sign(key, &hash)).transpose()?;
            let fault = match () {
                _ if receipt.number != Some(number) => Some("is missing"),
                _ if receipt.hash.as_ref() != Some(&hash) => Some("does not match its hash"),
                _ if mac.is_some() && receipt.mac.is_none() => Some("is not signed"),
                _ if mac.is_some() && receipt.mac != mac => Some("was not signed with this key"),
                _ => None,
            };
            if let Some(fault) = fault {
                return Ok(Audit { fault: Some(format!("receipt {number} {fault}")), ..audit });
            }
            noted_head.take_if(|noted| noted.len() >= 12 && hash.starts_with(*noted));
            let signed = audit.signed.map(|count| count + i64::from(mac.is_some()));
            audit = Audit { receipts: number, head: Some(hash), signed, fault: None };
        }
        // A call without a process is from before there were receipts.
        let sql = "SELECT min(id) FROM calls WHERE receipt IS NULL AND outcome != 'sent' AND process NOT NULL";
        let stray: Option<i64> = store.query_row(sql, [], |row| row.get(0))?;
        let fault = stray.map(|call| format!("call {call} has no receipt"));
        Ok(Audit { fault: fault.or(noted_head.map(|noted| format!("no receipt has the hash {noted}"))), ..audit })
    }
}

fn read(row: &Row) -> rusqlite::Result<Receipt> {
    let (body, number, hash, mac) = row.try_into()?;
    Ok(Receipt { body, number, hash, mac })
}
