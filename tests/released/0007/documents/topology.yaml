version: 1
hosts:
  h1: {rack: r1, power: pdu-7}
  h2: {rack: 010, Row: "no"}
  h3: {zone: az9}
