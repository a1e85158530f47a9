"""Pure records and rules. Nothing here touches a disk, a process or a network."""
