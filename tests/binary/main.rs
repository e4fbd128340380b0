//! Tests of the real binary, against servers of their own on loopback.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod auth;
mod commands;
mod dlq;
mod filters;
mod formats;
mod harness;
mod import_folder;
mod layers;
mod manifests;
mod migration;
mod monitoring;
mod pods;
mod replies;
mod surroundings;
mod targets;
