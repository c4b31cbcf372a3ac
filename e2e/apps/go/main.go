// Client is franz-go and sarama, with the command line that harness/apps.py describes.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

type record struct{ key, value string }

type library interface {
	produce(topic string, records []record)
	transact(topic string, records []record, commit bool)
	consume(topic, group string, count int)
	copy(topic, group string, count int, target string)
}

func main() {
	variant, brokers, command, topic := os.Args[1], strings.Split(os.Args[2], ","), os.Args[3], os.Args[4]
	client := map[string]library{
		"franz-go":          franzClient{brokers: brokers},
		"franz-go-consumer": franzClient{brokers: brokers, serverAssigns: true},
		"sarama":            saramaClient{brokers: brokers},
	}[variant]
	switch command {
	case "produce":
		client.produce(topic, input())
	case "commit", "abort":
		client.transact(topic, input(), command == "commit")
	case "consume":
		client.consume(topic, os.Args[5], must(strconv.Atoi(os.Args[6])))
	case "copy":
		client.copy(topic, os.Args[5], must(strconv.Atoi(os.Args[6])), os.Args[7])
	default:
		log.Fatalf("no such command: %s", command)
	}
}

func input() (records []record) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), ":")
		records = append(records, record{key, value})
	}
	check(lines.Err())
	return records
}

func output(key, value []byte) {
	fmt.Printf("%s:%s\n", key, value)
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
