//! The one integration binary. Tests run the real `muster` with real git, SQLite, sandboxes and
//! pseudo-terminals. Only the model is scripted.

mod support;

mod agent;
mod architecture;
mod away;
mod budget;
mod changes;
mod checkpoints;
mod checks;
mod command_line;
mod confinement;
mod context;
mod delegation;
mod dependencies;
mod detach;
mod embedded;
mod evidence;
mod exchanges;
mod external;
mod faults;
mod hosts;
mod inputs;
mod interface;
mod issues;
mod knowledge;
mod landing;
mod made_tools;
mod manual;
mod mcp;
mod memory;
mod models;
mod personas;
mod projects;
mod real_agents;
mod recovery;
mod repositories;
mod review;
mod rivals;
mod sandbox;
mod screens;
mod services;
mod streams;
mod terminals;
mod tools;
mod workstation;
