"""Values and pure functions: nothing here touches a store or the state."""
