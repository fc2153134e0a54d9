-- A turn's report picks out a few rare events, such as refusals, from what may be very many.
CREATE INDEX events_by_turn_and_type ON events (turn, type, id);
