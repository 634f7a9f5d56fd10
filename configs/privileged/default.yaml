# Playground means this part for critics. A robot would not have it, so a policy must not read it.
unread_parts: [privileged_state]
