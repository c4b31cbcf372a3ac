//! Joins topics to collections, inside the agent.
