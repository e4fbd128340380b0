//! Tests of the real poller on paused time, between the embedded queue and a scripted function.
#![allow(clippy::unwrap_used)]

mod adaptive;
mod bad_deploys;
mod batching;
mod bucket;
mod dead_letters;
mod edits;
mod efficiency;
mod emulator;
mod fifo;
mod fleet;
mod flow;
mod function;
mod function_scaling;
mod memory;
mod network;
mod outages;
mod payloads;
mod redrive;
mod scaling;
mod shutdown;
mod simulation;
mod sqs_faults;
mod visibility;
mod world;
