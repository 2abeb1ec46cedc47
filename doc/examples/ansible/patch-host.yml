# Maintains one host that Bayplan has emptied. If a task fails, so does the
# command, and the campaign pauses with the host disabled.
- name: Patch a hypervisor
  hosts: all
  become: true
  gather_facts: false
  vars:
    upgrade_command: [apt-get, --yes, dist-upgrade]
    reboot_host: true
  tasks:
    - name: Touch no host but the empty one
      ansible.builtin.assert:
        that: inventory_hostname == lookup('env', 'BAYPLAN_HOST')

    - name: Upgrade its packages
      ansible.builtin.command:
        argv: "{{ upgrade_command }}"

    - name: Reboot it, and wait until it answers
      ansible.builtin.reboot:
      when: reboot_host
